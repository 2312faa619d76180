//! A pool of slots for connections. The caller connects an empty slot itself, so it gets the real connection error.

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;

use super::session::Session;
use ledger_core::{Code, Error, Result};

const WAIT_LIMIT: Duration = Duration::from_secs(30);

pub enum Pool {
    /// Needs no threads, which a short-lived command would start for nothing.
    Single(Box<Mutex<Option<Session>>>),
    Shared(r2d2::Pool<Slots>),
}

impl Pool {
    pub fn single() -> Self {
        Self::Single(Box::default())
    }

    pub fn shared(size: u32) -> Self {
        let builder = r2d2::Pool::builder().max_size(size).min_idle(Some(0)).test_on_check_out(false);
        Self::Shared(builder.connection_timeout(WAIT_LIMIT).build_unchecked(Slots))
    }

    pub fn with_slot<T>(&self, work: impl FnOnce(&mut Option<Session>) -> Result<T>) -> Result<T> {
        match self {
            Self::Single(slot) => work(&mut slot.lock()),
            Self::Shared(pool) => work(&mut *pool.get().map_err(|_| {
                Error::new(Code::Busy, format!("all {} connections to the database are in use", pool.max_size()))
                    .hint("try again; if it persists, look for a job that is kept locked, or raise `pool_size`")
            })?),
        }
    }
}

pub struct Slots;

impl r2d2::ManageConnection for Slots {
    type Connection = Option<Session>;
    type Error = Infallible;

    fn connect(&self) -> Result<Option<Session>, Infallible> {
        Ok(None)
    }

    fn is_valid(&self, _: &mut Option<Session>) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Option<Session>) -> bool {
        false
    }
}
