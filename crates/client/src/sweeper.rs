//! Paces `ledger.sweep` for a process that keeps sweeping.

use std::time::{Duration, Instant};

use ledger_core::Result;
use ledger_core::protocol::{LedgerSweep, Paged, Swept};

const INTERVAL: Duration = Duration::from_secs(1);
/// A sweep keeps SQLite's writers waiting, so the pause after one is this many times as long.
const PAUSE_FACTOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Leases lapse while the ledger cannot be reached. Once it is back, their owners get this long to renew them.
const GRACE: Duration = Duration::from_secs(15);

pub struct Sweeper {
    next_at: Instant,
    last_took: Duration,
    spares_leases_until: Instant,
}

impl Default for Sweeper {
    fn default() -> Self {
        Self { next_at: Instant::now(), last_took: Duration::ZERO, spares_leases_until: Instant::now() }
    }
}

impl Sweeper {
    pub fn note_outage(&mut self) {
        self.spares_leases_until = Instant::now() + GRACE;
    }

    /// Sweeps if it is time to.
    pub fn tick(&mut self, ask: impl FnMut(LedgerSweep) -> Result<Swept>) -> Result<()> {
        let began = Instant::now();
        if began < self.next_at {
            return Ok(());
        }
        let sweep = LedgerSweep { cursor: None, spare_leases: began < self.spares_leases_until };
        let swept = sweep.pages(ask).try_for_each(|page| page.map(drop));
        // One slow sweep says little: it may only have waited for a service to restart.
        let took = began.elapsed();
        let pause = took.min(self.last_took) * PAUSE_FACTOR;
        self.last_took = if swept.is_ok() { took } else { Duration::ZERO };
        self.next_at = Instant::now() + pause.clamp(INTERVAL, LONGEST_PAUSE);
        swept
    }
}
