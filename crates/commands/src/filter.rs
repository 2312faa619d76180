//! The options by which several commands choose jobs and calls.

use ledger_client::Client;
use ledger_console::args::{label, typed_time, word};
use ledger_core::model::{CallStatus, Effect, Labels, TypedTime};
use ledger_core::protocol::CallQuery;
use ledger_core::{Error, Result};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct JobOptions {
    /// Only jobs with this label; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Only what this token or OS user did
    #[arg(long, value_name = "NAME")]
    pub actor: Option<String>,
    /// From this time on: an age (2h, 3d), today, yesterday, or a local date or time
    #[arg(long, value_name = "TIME", value_parser = typed_time)]
    since: Option<TypedTime>,
}

impl JobOptions {
    pub const IDS: [&str; 3] = ["label", "actor", "since"];

    pub fn labels(&self) -> Result<Labels> {
        labels(&self.label)
    }

    pub fn since(&self) -> Option<String> {
        self.since.map(|time| time.start.to_string())
    }
}

pub fn labels(given: &[(String, String)]) -> Result<Labels> {
    let mut labels = Labels::new();
    for (name, value) in given {
        if labels.insert(name.clone(), value.clone()).is_some_and(|other| other != *value) {
            return Err(Error::invalid(format!("--label gives `{name}` two values, and a job has only one")));
        }
    }
    Ok(labels)
}

// What a search of calls and one of decisions share.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct SearchOptions {
    #[arg(long)]
    pub job: Option<String>,
    /// A name or a glob
    #[arg(long)]
    pub tool: Option<String>,
    #[command(flatten)]
    pub jobs: JobOptions,
    /// Before this time; if --since lies within that day, through its end
    #[arg(long, value_name = "TIME", value_parser = typed_time)]
    until: Option<TypedTime>,
}

impl SearchOptions {
    pub fn job(&self, client: &Client) -> Result<Option<String>> {
        self.job.as_ref().map(|job| ledger_runner::job_meant(client, job)).transpose()
    }

    pub fn until(&self) -> Option<String> {
        self.until.map(|time| time.as_until(self.jobs.since).to_string())
    }
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct CallOptions {
    #[command(flatten)]
    search: SearchOptions,
    /// Calls that this run executed
    #[arg(long, alias = "run-id", value_name = "RUN_ID")]
    run: Option<String>,
    #[arg(long, value_parser = word::<CallStatus>())]
    status: Option<CallStatus>,
    /// Only the failures that may have taken effect
    #[arg(long)]
    unproven: bool,
    #[arg(long, value_parser = word::<Effect>())]
    effect: Option<Effect>,
    /// Text in the tool's name, ids, arguments or outcome, in any case
    #[arg(long, allow_hyphen_values = true)]
    pub text: Option<String>,
}

impl CallOptions {
    pub const IDS: [&str; 11] =
        ["job", "tool", "label", "actor", "since", "until", "run", "status", "unproven", "effect", "text"];

    pub fn names_one_job(&self) -> bool {
        self.search.job.is_some() || self.run.is_some()
    }

    pub fn query(&self, client: &Client) -> Result<CallQuery> {
        let search = &self.search;
        Ok(CallQuery {
            job: search.job(client)?,
            run_id: self.run.clone(),
            tool: search.tool.clone(),
            labels: search.jobs.labels()?,
            actor: search.jobs.actor.clone(),
            status: self.status,
            unproven: self.unproven,
            effect: self.effect,
            since: search.jobs.since(),
            until: search.until(),
            text: self.text.clone(),
            ..CallQuery::default()
        })
    }
}
