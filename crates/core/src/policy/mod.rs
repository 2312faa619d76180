//! Rules, and the terms on which they let one call run.

mod approval;
mod file;
mod harmless;
mod notify;
pub mod programs;
pub mod reach;
mod rule;
pub mod shell;
mod variables;
mod wrappers;

use std::sync::Arc;

pub use approval::{Approval, ApprovalCause, Condition};
pub use file::{PolicyText, Retention, parse_policy};
pub use notify::{Destination, NoticeFilter, Notify, Receiver};
pub use rule::{Glob, Globs, Rule};
use shell::{Command, Part};

use crate::Json;
use crate::model::{Digest, Effect, OnInterrupt, Period, Scope};

/// Rules in order: the first that fits wins.
pub type Policy = Arc<Vec<Rule>>;

/// What a rule is matched against.
pub struct Subject<'a> {
    pub tool: &'a str,
    pub args: &'a str,
    pub command: Option<Command>,
}

impl<'a> Subject<'a> {
    pub fn new(tool: &'a str, args: &'a str, exec: bool) -> Self {
        Self { tool, args, command: Command::of_call(tool, args, exec) }
    }
}

/// All that the rules say about one call.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Terms {
    /// Absent when no rule, caller or classifier names one.
    pub effect: Option<Effect>,
    pub scope: Option<Scope>,
    pub ttl: Option<Period>,
    pub key_fields: Vec<String>,
    pub ignore_fields: Vec<String>,
    pub secret_fields: Vec<String>,
    pub require: Vec<String>,
    pub probe: Option<String>,
    pub settle_s: Option<f64>,
    pub on_interrupt: Option<OnInterrupt>,
    pub no_effect: Vec<Glob>,
    pub approval: Option<ApprovalCause>,
    pub approval_ttl: Option<Period>,
    /// The secret fields that stay hidden from the approver too: not those of a party that is trusted less than the one that asks for approval.
    pub hidden_from_approver: Vec<String>,
}

impl Terms {
    /// Combines the policies of several parties, most trusted first, with the caller's `effect`.
    pub fn of(subject: &Subject, policies: &[&[Rule]], effect: Option<Effect>) -> Self {
        let mut terms = Self::default();
        for rules in policies {
            let had_approval = terms.approval.is_some();
            terms = terms.stricter(Self::under(subject, rules));
            if terms.approval.is_some() && !had_approval {
                terms.hidden_from_approver.clone_from(&terms.secret_fields);
            }
        }
        terms.effect = terms.effect.max(effect);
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
            return rules
                .iter()
                .find(|rule| rule.command.is_none())
                .map(|rule| Self::of_rule(rule, subject.args))
                .unwrap_or_default();
        };
        let whole = rules.iter().position(|rule| rule.fits_whole(command));
        let earlier = &rules[..whole.unwrap_or(rules.len())];
        let first_fit = |line: &str| earlier.iter().position(|rule| rule.fits_part(line));
        // A rule that names the wrapper comes before one that names only what is inside.
        let rule_of = |part: &Part| {
            let mut unchanged = part.wrapped.iter().filter(|wrapped| wrapped.unchanged);
            first_fit(&part.line)
                .or(whole.filter(|&whole| rules[whole].command.is_some()))
                .or_else(|| unchanged.find_map(|wrapped| first_fit(&wrapped.line)))
                .or(whole)
        };
        let mut parts: Vec<_> = command.parts.iter().map(|part| (rule_of(part), part.harmless)).collect();
        if command.writes_otherwise || parts.is_empty() {
            parts.push((whole, false));
        }
        let mut terms = Self::of_parts(&rules, &parts, command.parts.len(), subject.args);
        for caution in
            hidden_rules(&rules, command, subject.args).into_iter().map(|rule| Self::caution_of(rule, subject.args))
        {
            if caution.effect > Some(terms.effect()) {
                // What settles the wrapper says nothing about the stricter command inside it.
                terms.probe = None;
                terms.on_interrupt = terms.on_interrupt.filter(|&choice| choice == OnInterrupt::Hold);
            }
            terms = terms.stricter(caution);
        }
        terms
    }

    /// What a rule adds in caution, without anything by which it lets a call repeat, match or settle.
    fn caution_of(rule: &Rule, args: &str) -> Self {
        Self {
            effect: rule.effect.filter(|effect| effect.is_write()),
            scope: rule.scope.filter(|&scope| scope == Scope::Ledger),
            ttl: rule.ttl,
            secret_fields: rule.secret_fields.clone(),
            on_interrupt: rule.on_interrupt.filter(|&choice| choice == OnInterrupt::Hold),
            approval: rule.approval.reason(args).map(|condition| ApprovalCause { rule: rule.subject(), condition }),
            approval_ttl: rule.approval_ttl,
            ..Self::default()
        }
    }

    /// A line is as strict as its strictest command: `cargo test && git push` is no test.
    fn of_parts(rules: &[&Rule], parts: &[(Option<usize>, bool)], commands: usize, args: &str) -> Self {
        let named = |&(rule, _): &(Option<usize>, bool)| rule.and_then(|index| rules[index].effect);
        let effect =
            |part: &(Option<usize>, bool)| named(part).unwrap_or(if part.1 { Effect::Read } else { Effect::Write });
        let mut fitting: Vec<usize> = parts.iter().filter_map(|part| part.0).collect();
        fitting.sort_unstable();
        let mut terms =
            fitting.into_iter().map(|index| Self::of_rule(rules[index], args)).fold(Self::default(), Self::stricter);
        if terms.effect.is_some() {
            terms.effect = parts.iter().map(effect).max();
        }
        // What settles one command says nothing about another write on the same line.
        let mut acting = parts[..commands].iter().filter(|part| effect(part) != Effect::Read).map(|part| part.0);
        if let Some(first) = acting.next() {
            let sole = first.filter(|_| acting.all(|other| other == first)).map(|index| rules[index]);
            terms.probe = sole.and_then(|rule| rule.probe.clone());
            terms.on_interrupt = sole.and_then(|rule| rule.on_interrupt);
            terms.no_effect = sole.map(|rule| Self::of_rule(rule, args).no_effect).unwrap_or_default();
        }
        terms
    }

    /// `self` is trusted at least as much as `other`.
    fn stricter(mut self, other: Self) -> Self {
        // A rule that says `once`, or names a scope, and no more means for good. No later party shortens that.
        let remembers = self.effect == Some(Effect::Once) || self.scope.is_some();
        self.scope = self.scope.max(other.scope.filter(|&scope| !remembers || scope > Scope::Turn));
        self.ttl = if remembers && self.ttl.is_none() { None } else { self.ttl.max(other.ttl) };
        self.approval_ttl = self.approval_ttl.into_iter().chain(other.approval_ttl).min();
        self.effect = self.effect.max(other.effect);
        self.approval = self.approval.or(other.approval);
        self.on_interrupt = self.on_interrupt.max(other.on_interrupt);
        self.probe = self.probe.or(other.probe);
        self.settle_s = [self.settle_s, other.settle_s].into_iter().flatten().reduce(f64::max);
        if self.key_fields.is_empty() {
            self.key_fields = other.key_fields;
        }
        self.ignore_fields.extend(other.ignore_fields);
        self.secret_fields.extend(other.secret_fields);
        self.require.extend(other.require);
        self.no_effect.extend(other.no_effect);
        self
    }
}

/// The rules of the programs behind wrappers, and of those that unparsed text could hold.
fn hidden_rules<'a>(rules: &[&'a Rule], command: &Command, args: &str) -> Vec<&'a Rule> {
    // No command reaches a rule that follows one for all commands.
    let rules = || rules.iter().copied().take_while(|rule| rule.command.is_some());
    let mut hidden = Vec::new();
    for part in &command.parts {
        for wrapped in &part.wrapped {
            // An earlier rule that spells out both, as `sudo git push staging` does, still wins.
            let spells_both = |rule: &Rule| {
                rule.fits_part(&part.line) && wrapped.words.first().is_some_and(|program| rule.names(program))
            };
            let first = rules().find(|rule| rule.fits_part(&wrapped.line) || spells_both(rule));
            // A rule that fits the wrapper too has already had its turn.
            hidden.extend(first.filter(|rule| !rule.fits_part(&part.line)));
        }
    }
    if !command.unparsed.is_empty() {
        let words = rule::bare_words(&command.unparsed.join("\n"));
        hidden
            .extend(rules().filter(|rule| Terms::caution_of(rule, args) != Terms::default() && rule.could_fit(&words)));
    }
    hidden
}

impl Terms {
    fn of_rule(rule: &Rule, args: &str) -> Self {
        Self {
            effect: rule.effect,
            scope: rule.scope,
            ttl: rule.ttl,
            hidden_from_approver: Vec::new(),
            key_fields: rule.key_fields.clone(),
            ignore_fields: rule.ignore_fields.clone(),
            secret_fields: rule.secret_fields.clone(),
            require: rule.require.clone(),
            probe: rule.probe.clone(),
            settle_s: rule.settle_s,
            on_interrupt: rule.on_interrupt,
            no_effect: rule.no_effect.iter().flat_map(Globs::iter).cloned().collect(),
            approval: rule.approval.reason(args).map(|condition| ApprovalCause { rule: rule.subject(), condition }),
            approval_ttl: rule.approval_ttl,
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

    const PUSH: &str = "[[rule]]\ncommand = 'git push *'\neffect = 'once'\napproval = true\n";

    #[test]
    fn a_strict_rule_fits_behind_any_wrapper() {
        for line in [
            "/usr/bin/git push",
            "./bin/git push origin",
            "env -i -u X A=1 B=$C git push",
            "env -S 'git push'",
            "/usr/bin/env git push",
            "sudo -Eu deploy -- git push",
            "sudo --user deploy A=1 nice -n 5 nohup /opt/git push &",
            "$SUDO git push",
            "time -p git push",
            "time (git push)",
            "timeout -k 5 --signal=INT $LIMIT git push",
            "nice -10 git push",
            "echo a | xargs -n1 -I {} git push {}",
            "command git push",
            "exec -a name git push",
            "flock /tmp/lock git push",
            "flock /tmp/lock -c 'git push'",
            "su - deploy -c 'cd x && git push'",
            "ssh -p 22 host 'git push'",
            "find . -name .git -execdir git push \\;",
            "git -C repo -c a=b push",
            "uv run git push",
            "eval \"git push $REMOTE\"",
            "bash -euo pipefail -c 'cd x; git push' name",
            "bash --norc -c -- \"git push $REMOTE\"",
            "timeout 9 sh -c 'sudo git push'",
            "eval eval eval eval eval eval git push",
            &format!("{}git push", "nice ".repeat(40)),
        ] {
            let terms = terms(PUSH, line);
            assert_eq!((terms.effect(), terms.approval.is_some()), (Effect::Once, true), "{line}");
        }
    }

    #[test]
    fn an_unparsed_line_gets_the_strictest_rule_that_it_could_contain() {
        let long = format!("cat > f <<'E'\n{}E\n", "x\n".repeat(140_000));
        for line in [
            &format!("{long}/usr/bin/git 'push'"),
            "if then ) git push",
            "git pu\\\nsh",
            "git 2>/dev/null push",
            "echo == go ==\ngit push",
            "echo \"paid: $ $(git push)\"",
            "echo 'git push' | sh",
            "sudo bash <<'E'\ngit push\nE",
        ] {
            assert!(terms(PUSH, line).approval.is_some(), "{}", &line[line.len().saturating_sub(40)..]);
        }
        assert!(terms(PUSH, &format!("{long}legit pushover")).approval.is_none());
    }

    #[test]
    fn a_rule_does_not_fit_a_mere_mention() {
        for line in [
            "sudo echo git push",
            "timeout 9 grep 'git push' notes",
            "command -v git push",
            "git commit -m \"$(cat <<'E'\nSay why `git push` fails\nE\n)\"",
            "git commit \\\n  -m 'git push'",
        ] {
            assert!(terms(PUSH, line).approval.is_none(), "{line}");
        }
    }

    #[test]
    fn a_lenient_rule_fits_only_behind_a_wrapper_that_changes_nothing() {
        let policy = "[[rule]]\ncommand = 'cargo test *'\neffect = 'idempotent'\non_interrupt = 'rerun'";
        for line in ["/usr/bin/cargo test", "time timeout -k 1 9 nice cargo test", "bash -euo pipefail -c 'cargo test'"]
        {
            assert_eq!(terms(policy, line), terms(policy, "cargo test"), "{line}");
        }
        for line in [
            "./cargo test",
            "./timeout 9 cargo test",
            "sudo cargo test",
            "sudo ls",
            "env PATH=. cargo test",
            "env -C other cargo test",
            "time -o log cargo test",
            "xargs cargo test",
            "bash -euc 'cargo test; rm x'",
            "bash -euc 'cargo test > log'",
            "bash -euc \"cargo test $MORE\"",
            "bash --rcfile x -ic 'cargo test'",
        ] {
            let terms = terms(policy, line);
            assert_eq!((terms.effect(), terms.on_interrupt), (Effect::Write, None), "{line}");
        }
    }

    #[test]
    fn a_wrapper_keeps_its_own_rule() {
        let policy = "[[rule]]\ncommand = ['./check.sh', 'cargo test']\neffect = 'idempotent'\n\
                      [[rule]]\ncommand = 'nohup *'\neffect = 'once'\n\
                      [[rule]]\ncommand = 'git push'\napproval = true\n\
                      [[rule]]\ncommand = '*'\neffect = 'once'";
        assert_eq!(terms(policy, "nohup cargo test").effect(), Effect::Once);
        assert_eq!(terms(policy, "./check.sh").effect(), Effect::Idempotent);
        assert!(terms(policy, "nohup git push").approval.is_some());
        let exempting = format!("[[rule]]\ncommand = 'sudo git push staging'\n{PUSH}");
        assert!(terms(&exempting, "sudo git push staging").approval.is_none());
        assert!(terms(&exempting, "sudo git push origin").approval.is_some());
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
