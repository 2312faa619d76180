//! An auditor's questions across jobs: who decided what, and what it all cost.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CallQuery;
use crate::Json;
use crate::model::*;

/// Lists decisions by time, oldest first. One that a later decision replaced is listed too.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DecisionQuery {
    pub job: Option<String>,
    /// Only jobs that have all of these labels.
    pub labels: Labels,
    /// A name, or a glob.
    pub tool: Option<String>,
    pub action: Option<Action>,
    /// The token or OS user that decided, or for whom a model, a rule or an adapter did.
    pub actor: Option<String>,
    pub decider: Option<Decider>,
    /// An age (`2h`), `today`, `yesterday`, a date or a time, in UTC unless it has an offset.
    pub since: Option<String>,
    pub until: Option<String>,
    pub newest_first: bool,
    /// Replaces a longer value by a text with its start.
    pub max_value_chars: Option<u32>,
    /// Shows secrets.
    pub reveal: bool,
    /// At most 1000, which is the default. A page may hold fewer and still have a next one.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct DecisionPage {
    pub decisions: Vec<DecisionLine>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DecisionLine {
    pub job: String,
    #[serde(flatten)]
    pub decision: Decision,
    /// The call's arguments when it was decided. A later attempt may have had others.
    pub args: Json,
    /// The call as it is now. Absent if it was held as diverged and has been removed.
    pub call: Option<CallView>,
}

/// Counts calls, with their cost, in groups. A call counts once, at its latest attempt that fits.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CallTotals {
    /// Which calls count. Its `limit` keeps only the first so many groups, and it takes no `cursor`.
    pub filter: CallQuery,
    /// Any of `tool`, `job`, `status`, `effect`, `actor`, `hour`, `day`, `month` and `label:NAME`.
    pub group_by: Vec<Grouping>,
    /// Where a day begins: a name such as `Europe/Oslo`, or an offset. The default is UTC.
    pub time_zone: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// By time if that is the first grouping; otherwise the most costly first, then the most called.
    pub groups: Vec<Group>,
    /// Of all groups, even those that `limit` left out.
    pub total: Tally,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// The value of each grouping. A model's tool is `model:NAME`, and its effect `model`. A missing label is empty.
    pub group: BTreeMap<String, String>,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// Of tools.
    pub calls: u64,
    pub attempts: u64,
    pub failed: u64,
    /// Replies that were paid for.
    pub model_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Of tools and models together.
    pub cost_usd: f64,
}

/// What calls can be grouped by.
#[derive(Debug, Clone, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Dimension {
    Tool,
    Job,
    Status,
    Effect,
    Actor,
    Hour,
    Day,
    Month,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Grouping {
    By(Dimension),
    Label(String),
}

impl Grouping {
    pub fn is_time(&self) -> bool {
        matches!(self, Self::By(Dimension::Hour | Dimension::Day | Dimension::Month))
    }
}

impl std::fmt::Display for Grouping {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::By(dimension) => dimension.fmt(to),
            Self::Label(name) => write!(to, "label:{name}"),
        }
    }
}

impl std::str::FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("label:").filter(|name| !name.is_empty()) {
            Some(name) => Ok(Self::Label(name.to_owned())),
            None => text
                .parse()
                .map(Self::By)
                .map_err(|_| "calls are grouped by tool, job, status, effect, actor, hour, day, month or label:NAME"),
        }
    }
}

text_in_json!(Grouping, { "type": "string" });
