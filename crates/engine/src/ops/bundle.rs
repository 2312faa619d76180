//! One job as a self-contained file: a JSON record a line, with a digest of all at the end.

use std::io::{BufRead, Read, Write};
use std::path::{Component, Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::evidence::EvidenceLookup;
use super::{Target, Transaction, check_name};
use crate::store::format::{CallRecord, CheckpointRecord, JobRecord, RunRecord};
use crate::store::{CallFilter, Origin, ReplyRecord, Store};
use ledger_core::limits::{MESSAGE_BYTES, PAGE_ROWS};
use ledger_core::model::*;
use ledger_core::protocol::{ChainHead, Context, LedgerVerify, Paged};
use ledger_core::render::text::{listed, one_line};
use ledger_core::{Code, Error, Result};

const FORMAT_VERSION: u32 = 2;
const NOTICE: &str = "This bundle holds the job's exact arguments and results, secrets included. Keep it private.";

/// One line of a bundle.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Record {
    /// The first line.
    Bundle {
        version: u32,
        notice: String,
        job: Box<JobRecord>,
    },
    Run(Box<RunRecord>),
    Event(Box<Event>),
    Call(Box<CallRecord>),
    Checkpoint(Box<CheckpointRecord>),
    Output(OutputFile),
    Origin(Origin),
    Reply(ReplyRecord),
    Label {
        name: String,
        value: String,
    },
    /// A key of scope `ledger`. Where the importing ledger knows it already, its own call stays in charge.
    SharedKey {
        digest: ShortDigest,
        call: CallNo,
    },
    Tool {
        name: String,
        narrowing: i64,
    },
    /// A blob that an event uses. Its bytes come with its first use only.
    Blob {
        event: EventNo,
        sha256: Digest,
        bytes: Option<Bytes>,
    },
    /// The last line: the digest of all the others, each with its line feed.
    End {
        sha256: Digest,
    },
}

struct Writer<'a> {
    to: &'a mut dyn Write,
    hasher: Sha256,
}

impl Writer<'_> {
    fn put(&mut self, record: Record) -> Result<()> {
        let mut line = serde_json::to_vec(&record).expect("plain data has a JSON form");
        line.push(b'\n');
        self.hasher.update(&line);
        self.to.write_all(&line).map_err(|cause| Error::io("writing the bundle", cause))
    }
}

/// Writes the job, as one snapshot, in constant memory.
pub fn export(mut store: Store, name: &str, to: &mut dyn Write) -> Result<ChainHead> {
    let context = Context::default();
    let evidence = EvidenceLookup::new(&context);
    let mut tx = Transaction { store: store.reborrow(), context: &context, evidence: &evidence };
    let mut job = tx.find_job(Target::Job(name), false)?;
    let (store, id) = (&mut tx.store, job.id);
    super::standing::unlist_into(&mut job, store)?;
    let mut out = Writer { to, hasher: Sha256::new() };
    out.put(Record::Bundle { version: FORMAT_VERSION, notice: NOTICE.to_owned(), job: Box::new(job.clone().into()) })?;
    store
        .run_records(id, RunNo::FIRST, RunNo::MAX)?
        .into_iter()
        .try_for_each(|run| out.put(Record::Run(run.into())))?;
    let mut after = EventNo::NONE;
    while let events @ [first, ..] = &store.events_after(id, after, PAGE_ROWS)?[..] {
        after = events[events.len() - 1].seq;
        events.iter().try_for_each(|event| out.put(Record::Event(event.clone().into())))?;
        for (event, sha256) in store.blob_uses(id, first.seq, after)? {
            let is_first = store.first_use(id, &sha256, EventNo::FIRST)? == Some(event);
            let bytes = if is_first { store.blob(&sha256)?.map(Bytes) } else { None };
            out.put(Record::Blob { event, sha256, bytes })?;
        }
    }
    let mut after = CallNo::NONE;
    while let calls @ [.., last] = &store.call_records(id, after, PAGE_ROWS)?[..] {
        after = last.seq;
        calls.iter().try_for_each(|call| out.put(Record::Call(call.clone().into())))?;
    }
    let mut after = EventNo::NONE;
    while let checkpoints @ [.., last] = &store.checkpoints_after(id, after, PAGE_ROWS)?[..] {
        after = last.event.max(after.next());
        checkpoints
            .iter()
            .try_for_each(|checkpoint| out.put(Record::Checkpoint(Box::new(checkpoint.clone().into()))))?;
    }
    store.outputs(id, usize::MAX)?.into_iter().try_for_each(|file| out.put(Record::Output(file)))?;
    store.narrowings(id)?.into_iter().try_for_each(|(name, narrowing)| out.put(Record::Tool { name, narrowing }))?;
    store.each_origin(id, |origin| out.put(Record::Origin(origin)))?;
    let mut after = EventNo::NONE;
    while let replies @ [.., last] = &store.replies_after(id, after, PAGE_ROWS)?[..] {
        after = last.event;
        replies.iter().try_for_each(|reply| out.put(Record::Reply(reply.clone())))?;
    }
    store.labels(id)?.into_iter().try_for_each(|(name, value)| out.put(Record::Label { name, value }))?;
    store.each_shared_key(id, |digest, call| out.put(Record::SharedKey { digest, call }))?;
    let sha256 = out.hasher.clone().into();
    out.put(Record::End { sha256 })?;
    Ok(ChainHead { job: job.name, events: job.state.events, head: job.state.head })
}

struct Reader<'a> {
    from: &'a mut dyn BufRead,
    hasher: Sha256,
    number: u64,
}

impl Reader<'_> {
    /// The next record; `None` after a sound end.
    fn next(&mut self) -> Result<Option<Record>> {
        let mut line = Vec::new();
        self.number += 1;
        let read = self.from.take(MESSAGE_BYTES as u64).read_until(b'\n', &mut line);
        if read.map_err(|cause| Error::io("reading the bundle", cause))? == 0 {
            return Err(unsound("it is cut short"));
        }
        let line = line.trim_ascii_end();
        let record = serde_json::from_slice(line)
            .map_err(|cause| unsound(format!("line {} is not a record: {cause}", self.number)))?;
        if let Record::End { sha256 } = record {
            let more = self.from.fill_buf().is_ok_and(|rest| !rest.trim_ascii().is_empty());
            return if sha256 == self.hasher.clone().into() && !more {
                Ok(None)
            } else {
                Err(unsound("it does not match its digest"))
            };
        }
        self.hasher.update(line);
        self.hasher.update("\n");
        Ok(Some(record))
    }
}

fn unsound(why: impl AsRef<str>) -> Error {
    Error::new(Code::InvalidBundle, format!("the bundle is damaged, or is no bundle: {}", one_line(why.as_ref(), 600)))
        .hint("export the job again; nothing was imported")
}

/// Adds the bundle's job, to work in `workspace`. On an error the caller must roll back.
pub fn import(mut store: Store, context: &Context, workspace: &str, from: &mut dyn BufRead) -> Result<ChainHead> {
    let evidence = EvidenceLookup::new(context);
    let mut tx = Transaction { store: store.reborrow(), context, evidence: &evidence };
    let result = load(&mut tx, workspace, &mut Reader { from, hasher: Sha256::new(), number: 0 });
    result.map_err(|error| match error.code {
        Code::Damaged | Code::InvalidParams | Code::TooLarge => {
            unsound(error.message.trim_start_matches("the ledger is damaged: "))
        }
        _ => error,
    })
}

fn load(tx: &mut Transaction, workspace: &str, reader: &mut Reader) -> Result<ChainHead> {
    let Some(Record::Bundle { version, job, .. }) = reader.next()? else { return Err(unsound("it has no header")) };
    if !(1..=FORMAT_VERSION).contains(&version) {
        return Err(Error::new(
            Code::NewerFormat,
            format!("the bundle has format {version}; this release reads up to format {FORMAT_VERSION}"),
        )
        .hint("upgrade tool-ledger"));
    }
    check_name("job", &job.name)?;
    tx.store.add_job(&job.name)?;
    let existing = tx.find_job(Target::Job(&job.name), true)?;
    if existing.state.events > EventNo::NONE {
        return Err(Error::new(Code::AlreadyExists, format!("this ledger already has a job {}", job.name))
            .hint("import into another ledger, with --db"));
    }
    let mut job = job.into_job(existing.id);
    job.state.workspace = Some(workspace.to_owned());
    tx.store.save_job(&job)?;
    while let Some(record) = reader.next()? {
        add(&mut tx.store, &job, record)?;
    }
    if version == 1 {
        link_format_1_children(&mut tx.store, &mut job)?;
    }
    let verify = LedgerVerify { job: Some(job.name.clone()), ..LedgerVerify::default() };
    for page in verify.pages(|verify| super::verify::ledger_verify(&verify, tx)) {
        let page = page?;
        if !page.faults.is_empty() {
            return Err(unsound(listed(page.faults.iter().map(|fault| &fault.message))));
        }
    }
    tx.change(Target::Id(job.id), |open| {
        open.track_imported_holds()?;
        let detail = json!({ "head": job.state.head, "by": open.context.actor() });
        open.append(Event::new(EventType::JobImport).with(&detail), None)
    })?;
    Ok(ChainHead { job: job.name, events: job.state.events, head: job.state.head })
}

/// Does what the migration does for a ledger: in format 1, Python named a call's parent in its `call_id`.
fn link_format_1_children(store: &mut Store, job: &mut Job) -> Result<()> {
    const PREFIX: &str = "inside call ";
    for child in
        store.calls(job.id, &CallFilter { call_id_prefix: Some(PREFIX), ..CallFilter::default() }, usize::MAX)?
    {
        let Some(key) = child.call_id.and_then(|id| id.strip_prefix(PREFIX)?.parse().ok()) else { continue };
        let parent = store.call_by_key(job.id, &key)?;
        store.save_parent(job.id, child.seq, parent.map(|parent| parent.seq))?;
        job.state.lineage.has_children = true;
    }
    store.save_job(job)
}

fn add(store: &mut Store, job: &Job, record: Record) -> Result<()> {
    match record {
        Record::Bundle { .. } | Record::End { .. } => Err(unsound("it has two headers")),
        // A run's id becomes part of file names.
        Record::Run(run)
            if run.no == RunNo::NONE
                || !uuid::Uuid::try_parse(&run.run_id).is_ok_and(|id| id.to_string() == run.run_id) =>
        {
            Err(unsound("a run's id is malformed"))
        }
        Record::Run(mut run) => {
            run.disown();
            store.save_run(job, &run)
        }
        Record::Event(event)
            if event.seq == EventNo::NONE
                || event
                    .payload
                    .as_ref()
                    .and_then(|payload| payload.text.as_ref())
                    .is_some_and(|text| is_unfit(&event, text)) =>
        {
            Err(unsound(format!("event {} is malformed", event.seq)))
        }
        Record::Event(event) => store.add_event(job.id, &event),
        Record::Call(call) if call.seq == CallNo::NONE => Err(unsound("a call is malformed")),
        Record::Call(call) => check_name("tool", &call.tool).and_then(|()| store.save_call(job.id, &call, true)),
        Record::Checkpoint(checkpoint) => store.add_checkpoint(job.id, &(*checkpoint).into()),
        Record::Output(file) if is_inside(&file.path) => store.save_output(job.id, &file),
        // A file outside the workspace stays behind on the machine that it was written on.
        Record::Output(file) if Path::new(&file.path).is_absolute() => Ok(()),
        Record::Output(file) => Err(unsound(format!("the output file {} lies outside the workspace", file.path))),
        Record::Reply(reply) => store.save_reply(job.id, &reply),
        Record::Label { name, value } => check_name("label", &name)
            .and_then(|()| check_name("label", &value))
            .and_then(|()| store.save_label(job.id, &name, &value)),
        Record::SharedKey { call, .. } if store.call(job.id, call)?.is_none() => {
            Err(unsound("a ledger-wide key has no call"))
        }
        Record::SharedKey { digest, call } => store.add_shared_key(&digest, job.id, call),
        Record::Origin(origin) => store.save_origin(job.id, &origin),
        Record::Tool { name, narrowing } => store.save_narrowing(job.id, &name, narrowing),
        Record::Blob { sha256, bytes: Some(bytes), .. } if Digest::of(&bytes.0) != sha256 => {
            Err(unsound(format!("blob {sha256} fails its digest")))
        }
        Record::Blob { event, sha256, bytes: Some(bytes) } => store.put_blob(job.id, event, &sha256, &bytes.0),
        Record::Blob { event, sha256, bytes: None } if store.first_use(job.id, &sha256, EventNo::NONE)?.is_some() => {
            store.use_blob(job.id, event, &sha256)
        }
        Record::Blob { sha256, .. } => Err(unsound(format!("blob {sha256} is missing"))),
    }
}

/// Arguments and configs are compared by functions that recurse.
fn is_unfit(event: &Event, text: &str) -> bool {
    let compared =
        matches!(event.kind, EventType::CallBegin | EventType::CallHold | EventType::RunStart | EventType::RunResume);
    compared && ledger_core::json::tokens::depth(text) > ledger_core::limits::ARGUMENT_DEPTH + 1
}

fn is_inside(path: &str) -> bool {
    !path.is_empty()
        && !path.contains('\0')
        && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}
