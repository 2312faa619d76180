//! The one table of outcomes, which every way into the ledger must judge alike.
//!
//! A client runs each row whose `observed` members it can bring about, once for a `write` and once for a `once` call.

use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, Deserialize)]
pub struct Row {
    pub name: String,
    pub observed: Value,
    no_effect: Option<String>,
    write: String,
    once: String,
}

/// One row for one effect, with a tool name that no other case has.
#[derive(Debug)]
pub struct Case {
    pub name: String,
    pub tool: String,
    pub effect: &'static str,
    pub observed: Value,
    pub no_effect: Option<String>,
    /// `failed`, `unproven` or `in_doubt`.
    pub expected: String,
}

/// The cases whose `observed` holds only those members.
pub fn cases(members: &[&str]) -> Vec<Case> {
    let rows: Vec<Row> = serde_json::from_str(include_str!("../outcomes.json")).unwrap();
    let fits = |row: &Row| row.observed.as_object().unwrap().keys().all(|member| members.contains(&&**member));
    let mut cases = Vec::new();
    for (number, row) in rows.into_iter().enumerate().filter(|(_, row)| fits(row)) {
        for (effect, expected) in [("write", &row.write), ("once", &row.once)] {
            cases.push(Case {
                name: format!("{}, for a {effect} call", row.name),
                tool: format!("tool_{number}_{effect}"),
                effect,
                observed: row.observed.clone(),
                no_effect: row.no_effect.clone(),
                expected: expected.clone(),
            });
        }
    }
    assert!(!cases.is_empty());
    cases
}

pub const ALL_MEMBERS: [&str; 10] = [
    "never_started",
    "no_effect",
    "cancelled",
    "signal",
    "exit_code",
    "classes",
    "http_status",
    "rpc_code",
    "text",
    "local",
];

impl Case {
    /// Its rule for a policy file. `subject` says which calls it is for, such as `tool = "pay"`.
    pub fn rule(&self, subject: &str) -> String {
        let no_effect =
            self.no_effect.as_ref().map(|glob| format!("no_effect = {}\n", json!(glob))).unwrap_or_default();
        format!("[[rule]]\n{subject}\neffect = \"{}\"\n{no_effect}", self.effect)
    }

    /// `call` is as `ledger query --format json` shows it.
    #[track_caller]
    pub fn check(&self, call: &Value) {
        let found = if call["unproven"] == true { "unproven" } else { call["status"].as_str().unwrap() };
        assert_eq!(found, self.expected, "{}: {call}", self.name);
    }
}
