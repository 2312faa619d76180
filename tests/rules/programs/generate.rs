//! Random programs, and how the provider answers each of their calls.

use crate::support::dice::Dice;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Behaviour {
    Works,
    /// Says that it did nothing.
    Declines,
    /// Answers 402.
    Refuses,
    ActsThenAnswers500,
    ActsThenRaises,
    Raises,
}

impl Behaviour {
    pub fn acts(self) -> bool {
        matches!(self, Self::Works | Self::ActsThenAnswers500 | Self::ActsThenRaises)
    }
}

/// One place in a program where a tool is called.
#[derive(Debug, Clone)]
pub struct Site {
    pub id: usize,
    pub effect: &'static str,
    /// Few values, so that identical calls are common.
    pub argument: usize,
    pub keyed: bool,
    /// Its arguments hold a timestamp, or a model's own words, which change from run to run.
    pub varies: bool,
    /// One for each try of its retry loop.
    pub tries: Vec<Behaviour>,
}

#[derive(Debug, Clone)]
pub enum Statement {
    Call {
        site: Site,
        fallback: Option<Site>,
    },
    /// Begun in another order in each run.
    Parallel(Vec<Site>),
    /// A tool that calls other tools.
    Nested(usize, Vec<Statement>),
    /// Chosen by the results so far.
    Branch(Vec<Statement>, Vec<Statement>),
    Checkpoint,
}

#[derive(Debug)]
pub struct Program {
    pub style: &'static str,
    pub statements: Vec<Statement>,
    /// Every error is a clear decline and no code varies its arguments, so nothing but a crash needs a decision.
    pub is_plain: bool,
}

struct Generator<'a> {
    dice: &'a mut Dice,
    is_code: bool,
    is_plain: bool,
    sites: usize,
}

pub fn program(dice: &mut Dice) -> Program {
    let (is_code, is_plain) = (dice.below(3) > 0, dice.below(2) == 0);
    let length = 2 + dice.below(10);
    let statements = Generator { dice, is_code, is_plain, sites: 0 }.statements(length, 0);
    Program { style: if is_code { "replay" } else { "continue" }, statements, is_plain }
}

impl Generator<'_> {
    fn statements(&mut self, length: usize, depth: usize) -> Vec<Statement> {
        (0..length).map(|_| self.statement(depth)).collect()
    }

    fn statement(&mut self, depth: usize) -> Statement {
        match self.dice.below(12) {
            0 | 1 if depth == 0 => Statement::Checkpoint,
            2 if depth < 2 => Statement::Branch(self.statements(2, depth + 1), self.statements(1, depth + 1)),
            3 if depth < 2 && self.is_code => Statement::Nested(self.dice.below(2), self.statements(2, depth + 1)),
            4 => Statement::Parallel((0..3).map(|argument| Site { argument, ..self.site(1) }).collect()),
            _ => {
                let tries = 1 + self.dice.below(3);
                Statement::Call { site: self.site(tries), fallback: (self.dice.below(2) == 0).then(|| self.site(1)) }
            }
        }
    }

    fn site(&mut self, tries: usize) -> Site {
        use Behaviour::*;
        self.sites += 1;
        let mut behaviour = || match self.dice.below(16) {
            0 if !self.is_plain => *self.dice.pick(&[Refuses, ActsThenAnswers500]),
            1 | 2 if !self.is_plain => *self.dice.pick(&[ActsThenRaises, Raises]),
            3..=7 => Declines,
            _ => Works,
        };
        let tries = (0..tries).map(|_| behaviour()).collect();
        let keyed = self.dice.below(7) == 0;
        let varies = if self.is_code { !self.is_plain && self.dice.below(10) == 0 } else { self.dice.below(2) == 0 };
        let effect = self.dice.pick(&["read", "idempotent", "write", "write", "write", "once", "once"]);
        Site { id: self.sites, effect, argument: self.dice.below(2), keyed, varies: varies && !keyed, tries }
    }
}
