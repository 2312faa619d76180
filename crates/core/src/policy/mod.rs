//! Rules, and the terms on which they let one call run.

mod harmless;
mod rule;
pub mod shell;

use std::sync::Arc;

pub use rule::{Glob, Globs, Rule, parse_policy};
use shell::Command;

use crate::Json;
use crate::model::{Digest, Effect, OnInterrupt};

/// Rules in order: the first that fits wins.
pub type Policy = Arc<Vec<Rule>>;

/// What a rule is matched against.
pub struct Subject<'a> {
    pub tool: &'a str,
    pub command: Option<Command>,
}

impl<'a> Subject<'a> {
    pub fn new(tool: &'a str, args: &str, exec: bool) -> Self {
        Self { tool, command: Command::of_call(tool, args, exec) }
    }
}

/// All that the rules say about one call.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Terms {
    /// Absent when no rule, caller or classifier names one.
    pub effect: Option<Effect>,
    pub key_fields: Vec<String>,
    pub ignore_fields: Vec<String>,
    pub secret_fields: Vec<String>,
    pub require: Vec<String>,
    pub probe: Option<String>,
    pub settle_s: Option<f64>,
    pub on_interrupt: Option<OnInterrupt>,
    pub approval: bool,
}

impl Terms {
    /// Combines the policies of several parties, most trusted first, with the caller's `effect`.
    pub fn of(subject: &Subject, policies: &[&[Rule]], effect: Option<Effect>) -> Self {
        let each = policies.iter().map(|rules| Self::under(subject, rules));
        let mut terms = each.fold(Self { effect, ..Self::default() }, Self::stricter);
        if terms.effect.is_none() && subject.command.as_ref().is_some_and(Command::is_harmless) {
            terms.effect = Some(Effect::Read);
        }
        terms.key_fields.sort();
        terms
    }

    pub fn effect(&self) -> Effect {
        self.effect.unwrap_or_default()
    }

    /// A service's rule holds a cut-off write unless it says otherwise itself. No caller loosens that.
    #[must_use]
    pub fn bound_by(mut self, service: Self) -> Self {
        if service.on_interrupt.is_none() && service.effect.is_some_and(Effect::is_write) {
            self.on_interrupt = self.on_interrupt.filter(|&choice| choice == OnInterrupt::Hold);
        }
        if service.on_interrupt == Some(OnInterrupt::Hold) {
            self.probe = service.probe;
        }
        self
    }

    fn under(subject: &Subject, rules: &[Rule]) -> Self {
        let rules: Vec<&Rule> = rules.iter().filter(|rule| rule.fits_tool(subject.tool)).collect();
        let Some(command) = &subject.command else {
            return rules.iter().find(|rule| rule.command.is_none()).map(|&rule| rule.into()).unwrap_or_default();
        };
        let whole = rules.iter().position(|rule| rule.fits_whole(command));
        let rule_of =
            |line: &str| rules[..whole.unwrap_or(rules.len())].iter().position(|rule| rule.fits_part(line)).or(whole);
        let mut parts: Vec<_> = command.parts.iter().map(|part| (rule_of(&part.line), part.harmless)).collect();
        if command.writes_otherwise || parts.is_empty() {
            parts.push((whole, false));
        }
        Self::of_parts(&rules, &parts, command.parts.len())
    }

    /// A line is as strict as its strictest command: `cargo test && git push` is no test.
    fn of_parts(rules: &[&Rule], parts: &[(Option<usize>, bool)], commands: usize) -> Self {
        let named = |&(rule, _): &(Option<usize>, bool)| rule.and_then(|index| rules[index].effect);
        let effect =
            |part: &(Option<usize>, bool)| named(part).unwrap_or(if part.1 { Effect::Read } else { Effect::Write });
        let mut fitting: Vec<usize> = parts.iter().filter_map(|part| part.0).collect();
        fitting.sort_unstable();
        let mut terms = fitting.into_iter().map(|index| rules[index].into()).fold(Self::default(), Self::stricter);
        if terms.effect.is_some() {
            terms.effect = parts.iter().map(effect).max();
        }
        // What settles one command says nothing about another write on the same line.
        let mut acting = parts[..commands].iter().filter(|part| effect(part) != Effect::Read).map(|part| part.0);
        if let Some(first) = acting.next() {
            let sole = first.filter(|_| acting.all(|other| other == first)).map(|index| rules[index]);
            terms.probe = sole.and_then(|rule| rule.probe.clone());
            terms.on_interrupt = sole.and_then(|rule| rule.on_interrupt);
        }
        terms
    }

    fn stricter(mut self, other: Self) -> Self {
        self.effect = self.effect.max(other.effect);
        self.approval |= other.approval;
        self.on_interrupt = self.on_interrupt.max(other.on_interrupt);
        self.probe = self.probe.or(other.probe);
        self.settle_s = [self.settle_s, other.settle_s].into_iter().flatten().reduce(f64::max);
        if self.key_fields.is_empty() {
            self.key_fields = other.key_fields;
        }
        self.ignore_fields.extend(other.ignore_fields);
        self.secret_fields.extend(other.secret_fields);
        self.require.extend(other.require);
        self
    }
}

impl From<&Rule> for Terms {
    fn from(rule: &Rule) -> Self {
        Self {
            effect: rule.effect,
            key_fields: rule.key_fields.clone(),
            ignore_fields: rule.ignore_fields.clone(),
            secret_fields: rule.secret_fields.clone(),
            require: rule.require.clone(),
            probe: rule.probe.clone(),
            settle_s: rule.settle_s,
            on_interrupt: rule.on_interrupt,
            approval: rule.approval,
        }
    }
}

/// Changes whenever the rules might narrow this tool's arguments differently. Zero if none does.
pub fn narrowing(tool: &str, policies: &[&[Rule]]) -> i64 {
    let shapes = policies.iter().map(|rules| {
        let fitting: Vec<&Rule> = rules.iter().filter(|rule| rule.fits_tool(tool)).collect();
        // The first rule that fits a call counts, so those after the last that narrows change nothing.
        let last = fitting.iter().rposition(|rule| !rule.key_fields.is_empty() || !rule.ignore_fields.is_empty())?;
        Some(fitting[..=last].iter().map(|rule| (&rule.command, &rule.key_fields, &rule.ignore_fields)).collect())
    });
    let shapes: Vec<Vec<_>> = shapes.flatten().collect();
    if shapes.is_empty() {
        return 0;
    }
    Digest::of(Json::plain(&shapes).text()).prefix()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(policy: &str, line: &str) -> Terms {
        let args = serde_json::json!({ "command": line }).to_string();
        Terms::of(&Subject::new("Bash", &args, false), &[&parse_policy(policy).unwrap()], None)
    }

    #[test]
    fn a_line_is_as_strict_as_its_strictest_command() {
        let policy = "[[rule]]\ncommand = 'cargo test *'\neffect = 'idempotent'\non_interrupt = 'rerun'\n\
                      [[rule]]\ncommand = 'git push *'\neffect = 'once'\n\
                      [[rule]]\ncommand = 'make && make check'\neffect = 'idempotent'";
        for (line, effect) in [
            ("cargo test", Effect::Idempotent),
            ("cd x && cargo test --all 2>&1 | tail", Effect::Idempotent),
            ("cargo test && rm -r x", Effect::Write),
            ("cargo test $(rm x)", Effect::Write),
            ("cargo test >> log", Effect::Write),
            ("cd x; FORCE=1 git   'push' origin", Effect::Once),
            ("sh -c 'git push'", Effect::Once),
            ("make && make check", Effect::Idempotent),
            ("ls", Effect::Read),
        ] {
            assert_eq!(terms(policy, line).effect(), effect, "{line}");
        }
        assert_eq!(terms(policy, "cargo test && rm x").on_interrupt, None);
        assert_eq!(terms(policy, "cargo test | tail").on_interrupt, Some(OnInterrupt::Rerun));
    }

    #[test]
    fn the_first_rule_wins_and_the_stricter_effect_counts() {
        let rules =
            parse_policy("[[rule]]\ntool = 'get_*'\neffect = 'read'\n[[rule]]\ntool = '*'\neffect = 'once'").unwrap();
        let effect = |tool, caller| Terms::of(&Subject::new(tool, "{}", false), &[&rules], caller).effect();
        assert_eq!(effect("get_user", None), Effect::Read);
        assert_eq!(effect("get_user", Some(Effect::Write)), Effect::Write);
        assert_eq!(effect("pay", Some(Effect::Read)), Effect::Once);
    }
}
