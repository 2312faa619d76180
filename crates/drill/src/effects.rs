//! Compares what `--effects` printed after a kill with the truth. The order of lines does not count.

use std::collections::BTreeMap;

use ledger_core::render::{mask, text};

#[derive(Debug, Clone, PartialEq)]
pub enum Damage {
    Repeated(String),
    Lost(String),
    Changed {
        from: String,
        to: String,
    },
    /// The unbroken run had nothing like it.
    Extra(String),
}

impl Damage {
    /// Equal for the same damage at two kill points, whatever a line has changed to.
    pub fn identity(&self) -> (&'static str, &str) {
        match self {
            Self::Repeated(line) => ("REPEATED", line),
            Self::Lost(line) => ("LOST", line),
            Self::Changed { from, .. } => ("CHANGED", from),
            Self::Extra(line) => ("EXTRA", line),
        }
    }

    pub fn lines(&self) -> String {
        let shown = |line: &str| text::one_line(&mask::text(line), 160);
        match self {
            Self::Changed { from, to } => format!("{}  ->  {}", shown(from), shown(to)),
            _ => shown(self.identity().1),
        }
    }
}

pub fn compare(truth: &str, found: &str) -> Vec<Damage> {
    let mut counts = BTreeMap::<&str, (usize, usize)>::new();
    for line in lines(truth) {
        counts.entry(line).or_default().0 += 1;
    }
    for line in lines(found) {
        counts.entry(line).or_default().1 += 1;
    }
    let lines_where = |test: fn(usize, usize) -> bool| {
        counts.iter().filter(move |(_, (wanted, found))| test(*wanted, *found)).map(|(line, _)| (*line).to_owned())
    };
    let mut damage: Vec<_> = lines_where(|wanted, found| 0 < wanted && wanted < found).map(Damage::Repeated).collect();
    let mut new: Vec<_> = lines_where(|wanted, _| wanted == 0).collect();
    for from in lines_where(|wanted, found| found < wanted) {
        let shared_start = |line: &str| line.chars().zip(from.chars()).take_while(|(a, b)| a == b).count();
        damage.push(match (0..new.len()).max_by_key(|&index| shared_start(&new[index])) {
            Some(nearest) => Damage::Changed { from, to: new.remove(nearest) },
            None => Damage::Lost(from),
        });
    }
    damage.extend(new.into_iter().map(Damage::Extra));
    damage
}

pub fn lines(printed: &str) -> impl Iterator<Item = &str> {
    printed.lines().map(str::trim_end).filter(|line| !line.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_count_in_any_order() {
        let changed = |from: &str, to: &str| Damage::Changed { from: from.into(), to: to.into() };
        assert_eq!(compare("a\nb\nb\n", "b\n\na\nb"), []);
        assert_eq!(compare("a\nb\nb", "a\na\nb"), [Damage::Repeated("a".into()), Damage::Lost("b".into())]);
        assert_eq!(compare("paid 5", "paid 7\nsent"), [changed("paid 5", "paid 7"), Damage::Extra("sent".into())]);
    }
}
