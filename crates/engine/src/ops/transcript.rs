//! `transcript.repair`.

use super::views::Showing;
use super::{OpenJob, Target, Transaction, check_name};
use crate::store::CallFilter;
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::{Call, CallNo};
use ledger_core::protocol::{Repaired, TranscriptRepair};
use ledger_core::transcript::{Conversation, Pairing, Record, Recorded, Sought, answer, pair};

pub(super) fn transcript_repair(op: &TranscriptRepair, tx: &mut Transaction) -> Result<Repaired> {
    check_name("job", &op.job)?;
    let conversation = Conversation::read(op.format, &op.messages)?;
    let mut open = tx.view_of(Target::Job(&op.job))?;
    let (calls, recorded) = open.candidates(&Sought::new(&conversation.calls))?;
    let mut answers = Vec::new();
    for (asked, pairing) in conversation.calls.iter().zip(pair(&conversation.calls, &recorded)) {
        if !asked.is_open() {
            answers.push(None);
            continue;
        }
        let record = match pairing {
            Pairing::Is(index) => Record::Call(
                open.call_view(&calls[index], Showing { reveal: op.reveal, max_chars: None, abridged: false })?.into(),
            ),
            Pairing::Resembles(index) => Record::Twin(calls[index].key, open.call_status(&calls[index])),
            Pairing::Unknown => Record::Nothing,
        };
        answers.push(answer(asked, &record, open.audience()));
    }
    Ok(Repaired { messages: conversation.repaired(&answers) })
}

impl OpenJob<'_> {
    /// The lineage's calls that an open call could be. No index has ids, so it is one pass for all.
    fn candidates(&mut self, sought: &Sought) -> Result<(Vec<Call>, Vec<Recorded>)> {
        let (mut calls, mut recorded, mut after) = (Vec::new(), Vec::new(), CallNo::NONE);
        while !sought.is_empty() {
            let page = self.calls(CallFilter { after, ..CallFilter::default() }, PAGE_ROWS)?;
            let Some(last) = page.last() else { break };
            after = last.seq;
            for call in page.into_iter().filter(|call| sought.includes(call)) {
                recorded.push(Recorded::new(&call, self.value(call.args_event)?.ok()));
                calls.push(call);
            }
        }
        Ok((calls, recorded))
    }
}
