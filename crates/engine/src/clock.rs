//! This machine's clock.

use ledger_core::model::Time;

pub fn now() -> Time {
    Time(jiff::Timestamp::now().as_millisecond())
}
