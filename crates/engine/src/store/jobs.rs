use super::format::JobStateRecord;
use super::memo::Memo;
use super::statement::{lookup, statements};
use super::{JobFilter, Lookup, Order, Row, Statement, Store, Value, params};
use ledger_core::model::*;
use ledger_core::rules::wait::Topic;
use ledger_core::{Code, Error, Result};

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT id, job, status, updated_at, state, unsettled, ahead_of_feed FROM job_headers ", $rest)
    };
}

const OF_RUN: &str = select!("WHERE id = (SELECT id >> 32 FROM runs WHERE run_id = ?1)");

statements! {
    LOCK_OF_RUN = Statement::lock(OF_RUN);
    LIST = Statement::update("job_headers", &["unsettled", "ahead_of_feed", "settled_at"]);
    UPDATE = Statement::update("job_headers", &["status", "updated_at", "state"]);
}

thread_local! {
static STATES: Memo<JobStateRecord> = const { Memo::new() };
}

impl<'a> Lookup<'a> {
    pub fn locked_job_of_run(run_id: &'a str) -> Self {
        lookup!(LOCK_OF_RUN, run_id)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub enum Jobs {
    #[default]
    All,
    /// Those whose latest run has not ended.
    Running,
    /// Those, and any with unfinished calls.
    Unsettled,
}

pub fn decode(row: &mut Row) -> Result<Job> {
    let id: JobId = row.take()?;
    Ok(Job {
        id,
        name: row.take()?,
        status: row.take()?,
        updated_at: row.take()?,
        state: row.take_json_by(&STATES, id.0)?.into(),
        listed: Listed { unsettled: row.take()?, ahead_of_feed: row.take()? },
    })
}

impl Store<'_> {
    fn job_where(&mut self, sql: &str, params: &[Value], lock: bool) -> Result<Option<Job>> {
        let job = if lock { self.one_locked(sql, params, decode) } else { self.one(sql, params, decode) }?;
        Ok(self.if_reached(job))
    }

    fn if_reached(&self, job: Option<Job>) -> Option<Job> {
        job.filter(|job| self.reaches(&job.name))
    }

    pub fn job_named(&mut self, name: &str, lock: bool) -> Result<Option<Job>> {
        self.job_where(select!("WHERE job = ?1"), params![name], lock)
    }

    pub fn job_of_run(&mut self, run_id: &str, lock: bool) -> Result<Option<Job>> {
        if lock {
            self.look_up(Lookup::locked_job_of_run(run_id), decode).map(|job| self.if_reached(job))
        } else {
            self.job_where(OF_RUN, params![run_id], false)
        }
    }

    pub fn job_by_id(&mut self, id: JobId, lock: bool) -> Result<Option<Job>> {
        self.job_where(select!("WHERE id = ?1"), params![id], lock)
    }

    /// Locks the job, unless another writer has it. For work on many jobs, which must not wait while it holds some.
    pub fn try_lock_job(&mut self, id: JobId) -> Result<Option<Job>> {
        super::last_row(decode, |each| self.sql.read_unless_locked(select!("WHERE id = ?1"), params![id], each))
            .map(|job| self.if_reached(job))
    }

    /// Jobs in that order of creation, starting at `from`.
    pub fn jobs(&mut self, from: JobId, order: Order, which: Jobs, limit: usize) -> Result<Vec<Job>> {
        let (first, last) = if order == Order::NewestFirst { (None, Some(from)) } else { (Some(from), None) };
        self.find_jobs(&JobFilter { which, first, last, ..JobFilter::default() }, order, limit)
    }

    /// The id and name of the next job, even if the rest of its row is unreadable.
    pub fn job_name_from(&mut self, from: JobId) -> Result<Option<(JobId, String)>> {
        let (reached, params) = self.and_reached("job_headers.id", params![from]);
        let sql = format!("SELECT id, job FROM job_headers WHERE id >= ?1{reached} ORDER BY id LIMIT 1");
        self.one(&sql, &params, |row| Ok((row.take()?, row.take()?)))
    }

    /// The jobs that have runs but no row of their own.
    pub fn jobs_without_header(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT job FROM runs WHERE NOT EXISTS (SELECT 1 FROM job_headers WHERE job_headers.id = runs.id >> 32)";
        let jobs: Vec<String> = self.all(sql, &[], |row| row.take())?;
        Ok(jobs.into_iter().filter(|job| self.reaches(job)).collect())
    }

    /// Adds an empty job unless one of that name exists, or is being added by another writer.
    /// It adds none under a key that is no longer the ledger's.
    pub fn add_job(&mut self, name: &str) -> Result<()> {
        // Whether or not there is such a job.
        if !self.reaches(name) {
            return Err(Error::new(Code::Forbidden, "this token is tied to other jobs than that")
                .hint("give the job a name that fits the token's `--jobs`"));
        }
        // Looking first keeps a resume from using up an id.
        let sql = "INSERT INTO job_headers (job, status, updated_at, state)
                   SELECT CAST(?1 AS TEXT), 'running', 0, '{}' FROM ledger_state
                   WHERE NOT EXISTS (SELECT 1 FROM job_headers WHERE job = ?1) AND coalesce(key_check, '') = ?2
                   ON CONFLICT (job) DO NOTHING";
        self.sql.write(sql, params![name, self.own_key_check()])
    }

    pub fn save_job(&mut self, job: &Job) -> Result<()> {
        self.announce(Topic::event_of_job(&job.name));
        let unsettled = job.status == RunStatus::Running || job.state.lineage.counts.unfinished() > 0;
        let settled_at = (!unsettled).then_some(job.updated_at);
        if job.listed != (Listed { unsettled, ahead_of_feed: true }) || settled_at.is_some() {
            self.sql.execute(&LIST, params![job.id, unsettled, true, settled_at])?;
        }
        let state = JobStateRecord::from(job.state.clone());
        let text = super::json_text(&state);
        self.sql.execute(&UPDATE, params![job.id, job.status, job.updated_at, Value::private(job.id, &text)])?;
        Memo::keep(&STATES, job.id.0, text.into(), state);
        Ok(())
    }
}
