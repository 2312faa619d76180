//! Operations whose answer comes in pages.

use super::{
    CallQuery, CheckpointList, DecisionQuery, JobEvents, JobList, JobReceipts, JobRecoverable, LedgerErase,
    LedgerSweep, LedgerVerify, Op,
};
use crate::Result;

pub trait Paged: Op + Clone {
    /// The request for the page after that one, if there is any.
    fn after(self, page: &Self::Reply) -> Option<Self>;

    /// Asks for each page as it is needed, and ends after an error.
    fn pages(self, mut ask: impl FnMut(Self) -> Result<Self::Reply>) -> impl Iterator<Item = Result<Self::Reply>> {
        let mut next = Some(self);
        std::iter::from_fn(move || {
            let request = next.take()?;
            Some(ask(request.clone()).inspect(|page| next = request.after(page)))
        })
    }
}

macro_rules! paged {
    ($($op:ty),*) => {$(
        impl Paged for $op {
            fn after(self, page: &Self::Reply) -> Option<Self> {
                Some(Self { cursor: Some(page.next_cursor.clone()?), ..self })
            }
        }
    )*};
}
paged!(
    CallQuery,
    CheckpointList,
    DecisionQuery,
    JobEvents,
    JobList,
    JobReceipts,
    JobRecoverable,
    LedgerErase,
    LedgerSweep,
    LedgerVerify
);
