//! `ledger resolve`.

use ledger_client::{Client, Use};
use ledger_core::model::{Action, Decider};
use ledger_core::protocol::{CallGet, CallResolve, JobOutlook, Role};
use ledger_core::render::mask;
use ledger_core::render::text::one_line;
use ledger_core::{Code, Error, Json, Result};

use ledger_console::args::{Format, Options, json, word};
use ledger_console::connect::variable;
use ledger_console::out;

use crate::filter::CallOptions;
use crate::resolve_many::Review;

#[derive(clap::Args)]
#[command(
    override_usage = "ledger resolve [OPTIONS] --reason <TEXT> [KEY] <ACTION>",
    after_help = "\
Actions:
  a call in doubt          adopt (it happened), rerun (it did not), fail, skip
  an owed call             skip
  one awaiting approval    approve, deny
  one that diverged        also same (it is that older call), gone (that one is no longer asked for)
  a finished call          invalidate (it executes again)

Examples:
  ledger resolve 3f9a01c2 adopt --stdout '' --reason 'the tag is on the server'
  ledger resolve 3f9a01c2 adopt --result '{\"id\": \"m-7\"}' --reason 'found in Sent'
  ledger resolve 77b0e4 invalidate --reason 'built from the wrong branch'
  ledger resolve rerun --status in_doubt --tool send_mail --since 2h --reason 'the relay was down' --dry-run"
)]
pub struct ResolveArgs {
    /// The call's key, or a prefix that only it has. Leave it out to choose calls by a filter
    // Alone, this word is the action. clap's `allow_missing_positional` would refuse an option between the two.
    #[arg(value_name = "KEY")]
    first_word: String,
    /// See below
    #[arg(value_parser = word::<Action>(), hide_possible_values = true)]
    #[arg(conflicts_with_all = CallOptions::IDS, conflicts_with_all = ["dry_run", "confirm", "reveal"])]
    action: Option<Action>,
    /// What you checked, or why
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: String,
    /// With adopt: what the tool gave back
    #[arg(long, value_name = "JSON", value_parser = json, allow_hyphen_values = true)]
    result: Option<Json>,
    /// With adopt, for a command: what it printed
    #[arg(long, value_name = "TEXT", conflicts_with = "result", allow_hyphen_values = true)]
    stdout: Option<String>,
    /// Who decides, for the record: a person or a model
    #[arg(long, env = "LEDGER_DECIDER", value_name = "WHO", default_value = "person", hide_possible_values = true, value_parser = word::<Decider>())]
    by: Decider,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    filter: CallOptions,
    #[command(flatten)]
    review: Review,
}

impl ResolveArgs {
    fn key_and_action(&self) -> Result<(Option<String>, Action)> {
        match (self.action, self.first_word.parse()) {
            (Some(action), _) => Ok((Some(self.first_word.clone()), action)),
            (None, Ok(action)) => Ok((None, action)),
            (None, Err(_)) => Err(Error::invalid(format!("`{}` is no action, and none follows it", self.first_word))
                .hint("as in `ledger resolve KEY adopt`; `ledger resolve --help` lists the actions")),
        }
    }

    pub fn run(self, options: &Options) -> Result<u8> {
        let (key, action) = self.key_and_action()?;
        if !Role::Agent.may_decide(action) && variable("LEDGER_RUN_ID").is_some() {
            let message = format!("a job cannot decide `{action}` for its own calls: LEDGER_RUN_ID is set");
            return Err(Error::new(Code::Forbidden, message).hint(
                "have a person decide from another shell. This check only stops accidents: \
                 only a service's tokens keep an agent from approving",
            ));
        }
        let text = self.filter.text.as_deref();
        if key.is_none() && (self.filter == CallOptions::default() || text.is_some_and(|text| text.trim().is_empty())) {
            return Err(Error::invalid("name a call by its key, or give a filter that is not empty")
                .hint("as in `ledger resolve KEY adopt`, or `ledger resolve skip --job JOB --status in_doubt`"));
        }
        let client = options.open(Use::Maintaining)?;
        let result = self.result.or(self.stdout.as_deref().map(Json::string));
        let request = CallResolve { action, reason: self.reason, result, by: self.by, ..CallResolve::default() };
        let Some(key) = key else {
            return self.review.run(&client, self.filter.query(&client)?, &request, self.format);
        };

        let call = |key: &str| {
            let found =
                client.call(CallGet { idempotency_key: key.to_owned(), reveal: false, max_value_chars: Some(0) });
            found.ok().map(|found| found.call)
        };
        // Before the decision, since it may remove its call.
        let before = (self.format == Format::Text).then(|| call(&key)).flatten();
        let mut decision = client.call(CallResolve { idempotency_key: key, ..request })?;
        decision.reason = mask::text(&decision.reason).into_owned();
        if self.format == Format::Json {
            out::json(&decision);
            return Ok(0);
        }
        let now = match (call(&decision.idempotency_key.to_string()), decision.evidence.older_call) {
            (_, Some(older)) if action == Action::Gone => format!("is no longer held by call {}", older.short()),
            (Some(call), _) => format!("of job {} is now {}", call.job, call.status),
            (None, _) => "counts as the older call".to_owned(),
        };
        out::line(format!(
            "Recorded {}: {} (call {}) {now}",
            decision.action,
            decision.tool,
            decision.idempotency_key.short()
        ));
        if let Some(call) = before.filter(|_| self.by == Decider::Person) {
            say_outlook(&client, &call.job, &call.run_id);
        }
        Ok(0)
    }
}

/// The decision stands whether or not this can be found out.
pub fn say_outlook(client: &Client, job: &str, run_id: &str) {
    if let Ok(outlook) = client.call(JobOutlook { job: job.to_owned(), run_id: Some(run_id.to_owned()) }) {
        out::say(format!("{}: {}", one_line(job, 200), outlook.message));
    }
}
