//! Receipts of writes that the ledger gave to a future which was dropped before it could return them.
//!
//! The program saw a timeout and will try again. The ledger would take that for a second, intended write.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Receipt;
use ledger_core::Json;
use ledger_core::json::canonical;
use ledger_core::model::Digest;
use ledger_core::protocol::CallBegin;

/// The same for a call and its retry.
#[derive(PartialEq)]
pub struct CallIdentity {
    tool: String,
    key: Option<String>,
    args: Digest,
}

impl CallIdentity {
    pub fn of(request: &CallBegin) -> Self {
        Self { tool: request.tool.clone(), key: request.key.clone(), args: canonical::digest(request.args.text()) }
    }
}

type Entry = (CallIdentity, Receipt<Json>);

#[derive(Clone, Default)]
pub struct Unclaimed(Arc<Mutex<Vec<Entry>>>);

impl Unclaimed {
    pub fn take(&self, call: &CallIdentity) -> Option<Receipt<Json>> {
        let mut receipts = self.0.lock();
        let index = receipts.iter().position(|(other, _)| other == call)?;
        Some(receipts.remove(index).1)
    }

    pub fn deliver(self, call: CallIdentity, receipt: Option<Receipt<Json>>) -> Delivery {
        Delivery { unclaimed: self, content: receipt.map(|receipt| (call, receipt)) }
    }
}

/// A receipt on its way from the pool to its future. Dropped on the way, it is kept for the retry.
pub struct Delivery {
    unclaimed: Unclaimed,
    content: Option<Entry>,
}

impl Delivery {
    pub fn claim(mut self) -> Option<Receipt<Json>> {
        self.content.take().map(|(_, receipt)| receipt)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(content) = self.content.take() {
            self.unclaimed.0.lock().push(content);
        }
    }
}
