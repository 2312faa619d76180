use super::format::{RunRecord, SealedRunFields, UnsealedRunFields};
use super::memo::Memo;
use super::statement::{lookup, statements};
use super::{Lookup, Row, Statement, Store, Value, params, position, row_id};
use ledger_core::Result;
use ledger_core::erasure::stand_in;
use ledger_core::model::*;

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT id, run_id, status, started_at, ended_at, last_event, facts, notes FROM runs ", $rest)
    };
}

statements! {
    BY_POSITION = Statement::select(select!("WHERE id = ?1"));
    BY_ID = Statement::select(select!("WHERE run_id = ?1"));
    SAVE = Statement::upsert(
        "runs",
        &["id", "run_id", "job", "status", "started_at", "ended_at", "last_event", "facts", "notes", "turn"],
        "ON CONFLICT (id) DO UPDATE SET status = excluded.status, ended_at = excluded.ended_at,
         last_event = excluded.last_event, facts = excluded.facts, notes = excluded.notes, turn = excluded.turn",
    );
}

thread_local! {
static FACTS: Memo<SealedRunFields> = const { Memo::new() };
static NOTES: Memo<UnsealedRunFields> = const { Memo::new() };
}

impl<'a> Lookup<'a> {
    pub fn run(job: JobId, no: RunNo) -> Self {
        lookup!(BY_POSITION, row_id(job, no))
    }

    pub fn run_by_id(run_id: &'a str) -> Self {
        lookup!(BY_ID, run_id)
    }
}

pub fn decode(row: &mut Row) -> Result<Run> {
    decode_record(row).map(Run::from)
}

fn decode_record(row: &mut Row) -> Result<RunRecord> {
    let id = row.take()?;
    Ok(RunRecord {
        no: position(id),
        run_id: row.take()?,
        status: row.take()?,
        started_at: row.take()?,
        ended_at: row.take()?,
        last_event: row.take()?,
        facts: row.take_json_by(&FACTS, id)?,
        notes: row.take_json_by(&NOTES, id)?,
    })
}

impl Store<'_> {
    pub fn run(&mut self, job: JobId, no: RunNo) -> Result<Option<Run>> {
        self.look_up(Lookup::run(job, no), decode)
    }

    pub fn run_by_id(&mut self, run_id: &str) -> Result<Option<Run>> {
        self.look_up(Lookup::run_by_id(run_id), decode)
    }

    /// The latest run of that turn, from the run `first` on, even if its name has been erased.
    pub fn last_run_of_turn(&mut self, job: &Job, turn: &str, first: RunNo) -> Result<Option<Run>> {
        let sql = select!(
            "WHERE job = ?1 AND turn IN (?2, ?4) AND turn IS NOT NULL AND id + 0 >= ?3 ORDER BY id + 0 DESC LIMIT 1"
        );
        self.one(sql, params![&job.name, turn, row_id(job.id, first), stand_in(turn)], decode)
    }

    pub fn runs_between(&mut self, job: JobId, first: RunNo, last: RunNo) -> Result<Vec<Run>> {
        Ok(self.run_records(job, first, last)?.into_iter().map(Run::from).collect())
    }

    /// The rows as they are stored, which is what their seals cover.
    pub fn run_records(&mut self, job: JobId, first: RunNo, last: RunNo) -> Result<Vec<RunRecord>> {
        self.all(
            select!("WHERE id BETWEEN ?1 AND ?2 ORDER BY id"),
            params![row_id(job, first), row_id(job, last)],
            decode_record,
        )
    }

    /// The runs among a job's that carry another job's name.
    pub fn misfiled_runs(&mut self, job: &Job) -> Result<Vec<String>> {
        let sql = "SELECT run_id FROM runs WHERE id BETWEEN ?1 AND ?2 AND job <> ?3";
        self.all(sql, params![row_id(job.id, RunNo::NONE), super::last_id(job.id), &job.name], |row| row.take())
    }

    pub fn save_run(&mut self, job: &Job, run: &RunRecord) -> Result<()> {
        self.sql.execute(
            &SAVE,
            params![
                row_id(job.id, run.no),
                &run.run_id,
                &job.name,
                run.status,
                run.started_at,
                run.ended_at,
                run.last_event,
                Value::json(job.id, &run.facts),
                Value::json(job.id, &run.notes),
                run.turn(),
            ],
        )
    }
}
