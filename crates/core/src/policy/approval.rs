//! A rule's `approval`: always, never, or by a condition on the arguments.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Number, Value};

use super::Glob;
use crate::json::canonical::compare_numbers;
use crate::json::tokens::{as_text, member_at};

/// When an execution needs its own `approve`.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Approval {
    Always(bool),
    /// When each of these arguments meets its condition, or any of them is missing or cannot be compared.
    When(BTreeMap<String, Condition>),
}

impl Default for Approval {
    fn default() -> Self {
        Self::Always(false)
    }
}

impl From<bool> for Approval {
    fn from(always: bool) -> Self {
        Self::Always(always)
    }
}

/// Why one call needs approval.
#[derive(Debug, Clone, PartialEq)]
pub struct ApprovalCause {
    /// What the rule that asks for it fits, as it would be written.
    pub rule: String,
    /// How the arguments stand to its condition; empty if it has none.
    pub condition: String,
}

/// Every part that is given must hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a condition such as { gt = 10000 }")]
pub struct Condition {
    #[serde(skip_serializing_if = "Option::is_none")]
    eq: Option<Value>,
    #[serde(rename = "in", skip_serializing_if = "Option::is_none")]
    one_of: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    glob: Option<Glob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gt: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gte: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lt: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lte: Option<Number>,
}

impl Approval {
    /// Why a call with those arguments needs approval; empty if every call does.
    pub fn reason(&self, args: &str) -> Option<String> {
        let conditions = match self {
            Self::Always(always) => return always.then(String::new),
            Self::When(conditions) => conditions,
        };
        let mut all_hold = true;
        for (path, condition) in conditions {
            match member_at(args, path).and_then(|value| condition.holds(value)) {
                Some(holds) => all_hold &= holds,
                None => return Some(format!("{path} is missing or cannot be compared")),
            }
        }
        all_hold.then(|| format!("its arguments meet {}", crate::Json::plain(conditions).text()))
    }
}

/// `None` where the two are of different kinds.
fn equals(value: &str, wanted: &Value) -> Option<bool> {
    match wanted {
        Value::String(text) => Some(as_text(value)? == text.as_str()),
        Value::Number(number) => compare_numbers(value, &number.to_string()).map(Ordering::is_eq),
        Value::Bool(flag) => Some(value.parse::<bool>().ok()? == *flag),
        _ => None,
    }
}

impl Condition {
    /// Each bound, with the side on which a value must lie and whether it may also equal it.
    fn bounds(&self) -> impl Iterator<Item = (String, Ordering, bool)> {
        let (above, below) = (Ordering::Greater, Ordering::Less);
        let all =
            [(&self.gt, above, false), (&self.gte, above, true), (&self.lt, below, false), (&self.lte, below, true)];
        all.into_iter().filter_map(|(bound, side, or_equal)| Some((bound.as_ref()?.to_string(), side, or_equal)))
    }

    /// `None` if the value cannot be compared.
    fn holds(&self, value: &str) -> Option<bool> {
        let mut holds = true;
        if let Some(wanted) = &self.eq {
            holds &= equals(value, wanted)?;
        }
        if let Some(choices) = &self.one_of {
            holds &= choices.iter().filter_map(|wanted| equals(value, wanted)).max()?;
        }
        if let Some(glob) = &self.glob {
            holds &= glob.fits(&as_text(value)?);
        }
        for (bound, side, or_equal) in self.bounds() {
            let order = compare_numbers(value, &bound)?;
            holds &= order == side || or_equal && order.is_eq();
        }
        Some(holds)
    }

    /// A condition that nothing can meet would let every call through.
    fn fault(&self) -> Option<&'static str> {
        let listed: Vec<&Value> = self.eq.iter().chain(self.one_of.iter().flatten()).collect();
        let leaves_no_room = self.bounds().any(|(low, side, low_included)| {
            self.bounds().any(|(high, other_side, high_included)| {
                let order = compare_numbers(&low, &high).unwrap_or(Ordering::Less);
                side > other_side && (order.is_gt() || order.is_eq() && !(low_included && high_included))
            })
        });
        let names_values = self.eq.is_some() || self.one_of.is_some();
        if *self == Self::default() {
            Some("is empty; give it eq, in, glob, gt, gte, lt or lte")
        } else if listed.iter().any(|value| value.is_array() || value.is_object() || value.is_null()) {
            Some("can compare only with a string, a number or a boolean")
        } else if leaves_no_room
            || self.glob.is_some() && self.bounds().next().is_some()
            || names_values && !listed.iter().any(|value| self.holds(&value.to_string()) == Some(true))
        {
            Some("can never hold")
        } else {
            None
        }
    }
}

/// By hand, because an untagged enum would hide what is wrong with a condition.
impl<'de> Deserialize<'de> for Approval {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Approval;

            fn expecting(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
                to.write_str("true, false, or conditions such as { cents = { gt = 10000 } }")
            }

            fn visit_bool<E>(self, always: bool) -> Result<Approval, E> {
                Ok(always.into())
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Approval, M::Error> {
                let mut conditions = BTreeMap::new();
                while let Some((path, condition)) = map.next_entry::<String, Condition>()? {
                    if let Some(fault) = condition.fault() {
                        return Err(M::Error::custom(format!("the condition on `{path}` {fault}")));
                    }
                    conditions.insert(path, condition);
                }
                if conditions.is_empty() {
                    return Err(M::Error::custom("`approval` names no argument; write approval = true for every call"));
                }
                Ok(Approval::When(conditions))
            }
        }

        from.deserialize_any(Either)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn approval(conditions: &str) -> Result<Approval, String> {
        let rules = crate::policy::parse_policy(&format!("[[rule]]\ntool = 'a'\napproval = {conditions}"))?;
        Ok(rules[0].approval.clone())
    }

    #[test]
    fn a_call_needs_approval_unless_it_is_plainly_outside_the_condition() {
        for (conditions, args, needed) in [
            ("{ n = { gt = 100 } }", r#"{"n": 100}"#, false),
            ("{ n = { gt = 100 } }", r#"{"n": 1.0e2}"#, false),
            ("{ n = { gt = 100 } }", r#"{"n": 100.0000000000000000000001}"#, true),
            ("{ n = { gt = 100 } }", r#"{"n": 1e999}"#, true),
            ("{ n = { gt = 100 } }", r#"{"n": -500}"#, false),
            ("{ n = { gt = 100 } }", r#"{"n": "5"}"#, true),
            ("{ n = { gt = 100 } }", r#"{"n": null}"#, true),
            ("{ n = { gt = 100 } }", "[]", true),
            ("{ n = { gte = 0.1, lt = 2 } }", r#"{"n": 0.10}"#, true),
            ("{ n = { lte = -1 } }", r#"{"n": -0.5}"#, false),
            ("{ 'a.to' = { glob = '*@ext.example' } }", r#"{"a": {"to": "x@in.example"}}"#, false),
            ("{ to = { glob = '*@ext.example' } }", r#"{"to": ["x@ext.example"]}"#, true),
            ("{ env = { in = ['prod', 7] } }", r#"{"env": "dev"}"#, false),
            ("{ env = { in = ['prod', 7] } }", r#"{"env": 7.0}"#, true),
            ("{ live = { eq = true } }", r#"{"live": "false"}"#, true),
            ("{ live = { eq = true }, n = { gt = 1 } }", r#"{"live": false, "n": 5}"#, false),
            ("{ live = { eq = true }, n = { gt = 1 } }", r#"{"live": false}"#, true),
        ] {
            assert_eq!(approval(conditions).unwrap().reason(args).is_some(), needed, "{conditions} on {args}");
        }
    }

    #[test]
    fn an_impossible_condition_is_refused_by_its_line() {
        for conditions in [
            "{}",
            "{ n = {} }",
            "{ n = 5 }",
            "{ n = { over = 5 } }",
            "{ n = { gt = 'five' } }",
            "{ n = { gt = 5, lt = 5 } }",
            "{ n = { gte = 6, lte = 5 } }",
            "{ n = { in = [] } }",
            "{ n = { eq = 1, gt = 5 } }",
            "{ n = { eq = [1] } }",
            "{ n = { glob = '*', gt = 5 } }",
        ] {
            assert!(approval(conditions).unwrap_err().contains("line 3"), "{conditions}");
        }
        approval("{ n = { gte = 5, lte = 5 } }").unwrap();
    }
}
