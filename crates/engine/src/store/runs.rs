use super::{Row, Store, Value, params, position, row_id};
use ledger_core::Result;
use ledger_core::model::{Job, Run, RunNo};

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT id, run_id, status, started_at, ended_at, last_event, facts, notes FROM runs ", $rest)
    };
}

fn decode(row: &mut Row) -> Result<Run> {
    Ok(Run {
        no: position(row.take()?),
        run_id: row.take()?,
        status: row.take()?,
        started_at: row.take()?,
        ended_at: row.take()?,
        last_event: row.take()?,
        facts: row.take_json()?,
        notes: row.take_json()?,
    })
}

impl Store<'_> {
    pub fn run(&mut self, job: i64, no: RunNo) -> Result<Option<Run>> {
        let id = row_id(job, no);
        self.recall_or_load(
            |recent| &mut recent.runs,
            id,
            |store| store.one(select!("WHERE id = ?1"), params![id], decode),
        )
    }

    pub fn run_by_id(&mut self, run_id: &str) -> Result<Option<Run>> {
        self.one(select!("WHERE run_id = ?1"), params![run_id], decode)
    }

    pub fn runs_between(&mut self, job: i64, first: RunNo, last: RunNo) -> Result<Vec<Run>> {
        self.all(
            select!("WHERE id BETWEEN ?1 AND ?2 ORDER BY id"),
            params![row_id(job, first), row_id(job, last)],
            decode,
        )
    }

    /// The runs among a job's that carry another job's name.
    pub fn misfiled_runs(&mut self, job: &Job) -> Result<Vec<String>> {
        let sql = "SELECT run_id FROM runs WHERE id BETWEEN ?1 AND ?2 AND job <> ?3";
        self.all(sql, params![row_id(job.id, 0), super::last_id(job.id), &job.name], |row| row.take())
    }

    pub fn save_run(&mut self, job: &Job, run: &Run) -> Result<()> {
        self.forget(|recent| &mut recent.runs, &row_id(job.id, run.no));
        self.sql.write(
            "INSERT INTO runs (id, run_id, job, status, started_at, ended_at, last_event, facts, notes)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT (id) DO UPDATE SET status = ?4, ended_at = ?6, last_event = ?7, facts = ?8, notes = ?9",
            params![
                row_id(job.id, run.no),
                &run.run_id,
                &job.name,
                run.status,
                run.started_at,
                run.ended_at,
                run.last_event,
                Value::json(&run.facts),
                Value::json(&run.notes),
            ],
        )
    }
}
