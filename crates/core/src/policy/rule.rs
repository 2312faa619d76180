//! One rule of `ledger.toml`, as written.

use regex_syntax::hir::{Dot, Hir};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::Approval;
use super::shell::{Command, base_name};
use crate::model::{Effect, OnInterrupt, Period, Scope, in_any_case, is_default, text_in_json};
use crate::pattern;

/// How the calls that it fits are treated.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// The tool's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<Globs>,
    /// A shell command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Globs>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "in_any_case")]
    pub effect: Option<Effect>,
    /// How far a `once` or keyed call is remembered.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "in_any_case")]
    pub scope: Option<Scope>,
    /// For how long it is.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: Option<Period>,
    /// The only arguments that tell calls apart.
    #[serde(skip_serializing_if = "is_default")]
    pub key_fields: Vec<String>,
    /// Arguments that do not tell calls apart.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_fields: Vec<String>,
    /// Arguments of which only the digest is stored.
    #[serde(skip_serializing_if = "is_default")]
    pub secret_fields: Vec<String>,
    /// Members without which a result is not replayed.
    #[serde(skip_serializing_if = "is_default")]
    pub require: Vec<String>,
    /// Says whether a cut-off call happened: a shell line in a policy file, a name in a caller's rule.
    #[serde(skip_serializing_if = "is_default")]
    pub probe: Option<String>,
    /// Seconds after a cut-off until the probe's "no" counts. The default is 10.
    #[serde(skip_serializing_if = "is_default")]
    pub settle_s: Option<f64>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "in_any_case")]
    pub on_interrupt: Option<OnInterrupt>,
    /// Errors that show that the tool did nothing: by class name, by text, or as `exit N`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_effect: Option<Globs>,
    /// Each execution needs its own `approve`.
    #[serde(skip_serializing_if = "is_default")]
    pub approval: Approval,
    /// After so long, an approval that nobody has answered is a denial.
    #[serde(skip_serializing_if = "is_default")]
    pub approval_ttl: Option<Period>,
}

impl Rule {
    /// A rule for exactly that tool, whatever characters its name holds.
    pub fn for_tool(name: &str) -> Self {
        let literal = glob::Pattern::escape(name).parse().expect("an escaped name is a valid glob");
        Self { tool: Some(Globs::One(literal)), ..Self::default() }
    }

    /// What it fits, as it would be written.
    pub fn subject(&self) -> String {
        let given = [("tool", &self.tool), ("command", &self.command)];
        let lines = given
            .iter()
            .filter_map(|(key, globs)| Some(format!("{key} = {}", crate::Json::plain(globs.as_ref()?).text())));
        lines.collect::<Vec<_>>().join(", ")
    }

    pub fn fits_tool(&self, tool: &str) -> bool {
        self.tool.iter().all(|globs| globs.iter().any(|glob| glob.fits(tool)))
    }

    /// `git push *` also fits a bare `git push`.
    pub(super) fn fits_part(&self, line: &str) -> bool {
        self.command.iter().flat_map(Globs::iter).any(|glob| glob.fits_line(line))
    }

    /// Whether the program is a word of one of its `command` globs.
    pub(super) fn names(&self, program: &str) -> bool {
        let mut words = self.command.iter().flat_map(Globs::iter).flat_map(|glob| glob.0.as_str().split(' '));
        words.any(|word| base_name(word) == base_name(program))
    }

    /// Whether a command that it fits could stand anywhere in a text from [`bare_words`].
    pub(super) fn could_fit(&self, words: &str) -> bool {
        self.command.iter().flat_map(Globs::iter).any(|glob| glob.occurs_in(words))
    }

    /// Only a glob that itself spells a compound line speaks for all of one.
    pub(super) fn fits_whole(&self, command: &Command) -> bool {
        let fits = |glob: &Glob| {
            let compound = glob.0.as_str().contains(['&', '|', ';', '>', '\n']);
            command.spellings(compound).any(|line| glob.fits_line(line))
        };
        self.command.iter().all(|globs| globs.iter().any(fits))
    }

    /// Catches what the types let through.
    pub fn check(&self) -> Result<(), String> {
        if self.tool.is_none() && self.command.is_none() {
            return Err("it has neither `tool` nor `command`; write tool = \"*\" to fit every call".into());
        }
        if self
            .tool
            .iter()
            .flat_map(Globs::iter)
            .any(|glob| glob.0.as_str().contains('{') && glob.0.as_str().contains(','))
        {
            return Err("`tool` does not expand braces; write a list, such as tool = [\"a\", \"b\"]".into());
        }
        if self.tool.iter().chain(&self.command).any(|globs| globs.iter().all(|glob| glob.0.as_str().trim().is_empty()))
        {
            return Err("its `tool` or `command` is empty, so it fits no call".into());
        }
        if self.settle_s.is_some_and(|seconds| !(0.0..=86_400.0).contains(&seconds)) {
            return Err("`settle_s` must be from 0 to 86400".into());
        }
        Ok(())
    }
}

/// One glob, or a list of which any may fit.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a glob such as \"send_*\", with every [ closed, or a list of them")]
pub enum Globs {
    One(Glob),
    Any(Vec<Glob>),
}

impl Globs {
    pub fn iter(&self) -> std::slice::Iter<'_, Glob> {
        match self {
            Self::One(glob) => std::slice::from_ref(glob).iter(),
            Self::Any(globs) => globs.iter(),
        }
    }
}

/// `*` is any text, `?` any character, `[ab]` one of those.
#[derive(Debug, Clone, PartialEq)]
pub struct Glob(glob::Pattern);

impl Glob {
    /// As [`Glob::fits`], but `git push *` also fits a bare `git push`.
    pub fn fits_line(&self, line: &str) -> bool {
        self.fits(line) || self.0.as_str().ends_with(" *") && self.fits(&format!("{line} "))
    }

    fn occurs_in(&self, words: &str) -> bool {
        let glob = self.0.as_str();
        let glob = bare_words(glob.strip_suffix(" *").unwrap_or(glob));
        let (in_line, any_number) = (|| Hir::dot(Dot::AnyCharExceptLF), |part| pattern::repeated(part, 0, None));
        let space = || pattern::text(" ");
        let mut parts = vec![pattern::one_of(" |/")];
        let mut characters = glob.trim().chars();
        while let Some(character) = characters.next() {
            parts.push(match character {
                '*' => any_number(Hir::dot(Dot::AnyChar)),
                // Options and redirections may stand between the words of a command.
                ' ' => pattern::sequence([space(), pattern::optional([any_number(in_line()), space()])]),
                '?' => in_line(),
                '[' => {
                    // The first member of a class may itself be a bracket.
                    characters.by_ref().skip(1).find(|&member| member == ']');
                    in_line()
                }
                _ => pattern::text(&character.to_string()),
            });
        }
        parts.push(space());
        // A glob too large to compile is assumed to occur.
        pattern::compile(&pattern::sequence(parts)).is_none_or(|pattern| pattern.is_match(words))
    }

    /// An accent can be one character or two, and both look the same to whoever typed the rule.
    pub fn fits(&self, text: &str) -> bool {
        if text.is_ascii() { self.0.matches(text) } else { self.0.matches(&text.nfc().collect::<String>()) }
    }
}

/// The words of a shell text without quotes and operators, with one space on each side of each. Line breaks stay.
pub(super) fn bare_words(text: &str) -> String {
    let unquoted: String = text.replace("\\\n", "").nfc().filter(|c| !"'\"\\".contains(*c)).collect();
    let mut words = String::from(" ");
    for line in unquoted.lines() {
        for word in line.split(|c: char| c.is_whitespace() || ";&|()<>`".contains(c)).filter(|word| !word.is_empty()) {
            words += word;
            words += " ";
        }
        words += "\n ";
    }
    words
}

impl std::str::FromStr for Glob {
    type Err = glob::PatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        glob::Pattern::new(&text.nfc().collect::<String>()).map(Self)
    }
}

impl std::fmt::Display for Glob {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(to)
    }
}

text_in_json!(Glob, { "type": "string" });
