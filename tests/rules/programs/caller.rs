//! Runs a program once, as code that replays or as a model that forgets, up to its end, a hold or a crash.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::generate::{Behaviour, Site, Statement};
use crate::support::dice::Dice;
use crate::support::{Harness, merged};

/// What the tools act on. It outlives every run.
#[derive(Default)]
pub struct Provider {
    /// The site of each write that took effect.
    pub effects: Vec<usize>,
    answered: HashSet<(usize, usize)>,
    /// What it once declined, it now does. So a decline that executes again shows as an effect too many.
    pub relents: bool,
}

/// An attempt that has been begun and not finished.
pub struct InFlight {
    pub begun: Value,
    /// What its finish will say, once its tool has run.
    pub report: Option<(Behaviour, Value)>,
}

#[derive(Debug, PartialEq)]
pub enum Stop {
    Crash,
    Held(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    next: usize,
    total: usize,
    /// The sites that a model has been told are done.
    known: BTreeSet<usize>,
}

pub struct Caller<'a> {
    pub ledger: &'a mut Harness,
    pub provider: &'a mut Provider,
    pub dice: &'a mut Dice,
    pub is_model: bool,
    /// It crashes at so many points from now.
    pub fuse: Option<usize>,
    pub state: State,
    pub in_flight: Vec<InFlight>,
    /// How many warnings and replays a model has had to read.
    pub interruptions: usize,
}

/// What became of a begin.
enum Begun {
    Cleared(Value),
    Answered(Option<usize>),
}

impl Caller<'_> {
    pub fn run(&mut self, statements: &[Statement]) -> Result<(), Stop> {
        while let Some(statement) = statements.get(self.state.next) {
            self.state.next += 1;
            self.statement(statement, &Value::Null)?;
        }
        self.crash_point()
    }

    fn crash_point(&mut self) -> Result<(), Stop> {
        self.fuse = self.fuse.map(|left| left.checked_sub(1).ok_or(Stop::Crash)).transpose()?;
        Ok(())
    }

    fn statement(&mut self, statement: &Statement, parent: &Value) -> Result<(), Stop> {
        match statement {
            Statement::Checkpoint => _ = self.ledger.in_run("run.checkpoint", json!({ "state": self.state })).unwrap(),
            Statement::Branch(even, odd) => {
                let taken = if self.state.total.is_multiple_of(2) { even } else { odd };
                taken.iter().try_for_each(|statement| self.statement(statement, parent))?;
            }
            Statement::Call { site, fallback } => {
                if let (false, Some(fallback)) = (self.retry_loop(site, parent)?, fallback) {
                    self.retry_loop(fallback, parent)?;
                }
            }
            Statement::Parallel(sites) => self.parallel(sites, parent)?,
            Statement::Nested(argument, body) => self.nested(*argument, body, parent)?,
        }
        Ok(())
    }

    fn request(&mut self, site: &Site, parent: &Value) -> Value {
        // A model means each of its writes once, so they all differ.
        let argument = if self.is_model { site.id } else { site.argument };
        let args = json!({ "n": argument, "note": site.varies.then(|| self.dice.below(1 << 30)) });
        let key = site.keyed.then(|| site.id.to_string());
        json!({ "tool": site.effect, "effect": site.effect, "args": args, "key": key, "parent": parent })
    }

    /// Returns whether a try succeeded.
    fn retry_loop(&mut self, site: &Site, parent: &Value) -> Result<bool, Stop> {
        let request = self.request(site, parent);
        for try_number in 0..site.tries.len() {
            let result = match self.begin(site.id, &request)? {
                Begun::Answered(result) => result,
                Begun::Cleared(begun) => self.execute(site, try_number, &begun)?,
            };
            if let Some(result) = result {
                self.state.total += result;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn parallel(&mut self, sites: &[Site], parent: &Value) -> Result<(), Stop> {
        let mut waiting: Vec<_> = sites.iter().map(|site| (site, self.request(site, parent))).collect();
        waiting.rotate_left(self.dice.below(sites.len()));
        let (mut cleared, mut hold) = (Vec::new(), None);
        // Code's hold may lapse once the others have been asked for. A model that asks again goes ahead.
        for _ in 0..if self.is_model { 1 } else { 2 } {
            hold = None;
            for (site, request) in std::mem::take(&mut waiting) {
                match self.begin(site.id, &request) {
                    Ok(Begun::Cleared(begun)) => cleared.push((site, begun)),
                    Ok(Begun::Answered(result)) => self.state.total += result.unwrap_or(0),
                    Err(Stop::Crash) => return Err(Stop::Crash),
                    Err(held) => {
                        hold = Some(held);
                        waiting.push((site, request));
                    }
                }
            }
        }
        for (site, begun) in cleared.into_iter().rev() {
            self.state.total += self.execute(site, 0, &begun)?.unwrap_or(0);
        }
        hold.map_or(Ok(()), Err)
    }

    fn nested(&mut self, argument: usize, body: &[Statement], parent: &Value) -> Result<(), Stop> {
        let tool = if parent.is_null() { "outer" } else { "inner" };
        match self.begin(0, &json!({ "tool": tool, "args": argument, "parent": parent }))? {
            Begun::Answered(result) => self.state.total += result.unwrap(),
            Begun::Cleared(begun) => {
                let before = self.state.total;
                body.iter().try_for_each(|statement| self.statement(statement, &begun["idempotency_key"]))?;
                self.finish(
                    &begun,
                    Behaviour::Works,
                    json!({ "status": "succeeded", "result": self.state.total - before }),
                )?;
            }
        }
        Ok(())
    }

    fn begin(&mut self, site: usize, request: &Value) -> Result<Begun, Stop> {
        self.crash_point()?;
        if self.state.known.contains(&site) {
            return Ok(Begun::Answered(Some(site)));
        }
        let mut begun = self.ledger.begin(request);
        if self.is_model && begun["reason"] == "diverged" {
            self.heed_warning(site, request)?;
            if self.state.known.contains(&site) {
                return Ok(Begun::Answered(Some(site)));
            }
            begun = self.ledger.begin(request);
        }
        match begun["verdict"].as_str().unwrap() {
            "execute" => {
                self.in_flight.push(InFlight { begun: begun.clone(), report: None });
                Ok(Begun::Cleared(begun))
            }
            "replay" => {
                self.interruptions += 1;
                Ok(Begun::Answered(
                    begun["result"].as_u64().filter(|_| begun["status"] == "succeeded").map(|n| n as usize),
                ))
            }
            _ => Err(Stop::Held(begun["message"].to_string())),
        }
    }

    /// Looks up the tool's calls, and stops to ask a person if any of them may have happened.
    fn heed_warning(&mut self, site: usize, request: &Value) -> Result<(), Stop> {
        self.interruptions += 1;
        let query = json!({ "job": self.ledger.started["job"], "tool": request["tool"] });
        let calls = self.ledger.ask("call.query", query).unwrap()["calls"].take();
        for call in calls.as_array().unwrap() {
            if call["status"] == "succeeded" {
                self.state.known.insert(call["args"]["n"].as_u64().unwrap() as usize);
            } else if call["status"] == "in_doubt" || call["unproven"] == true {
                return Err(Stop::Held(format!("warned at site {site}")));
            }
        }
        Ok(())
    }

    fn execute(&mut self, site: &Site, try_number: usize, begun: &Value) -> Result<Option<usize>, Stop> {
        self.crash_point()?;
        let is_repeat = !self.provider.answered.insert((site.id, try_number));
        let is_write = matches!(site.effect, "write" | "once");
        let behaviour =
            if is_repeat && is_write && self.provider.relents { Behaviour::Works } else { site.tries[try_number] };
        if is_write && behaviour.acts() {
            self.provider.effects.push(site.id);
        }
        let report = match behaviour {
            Behaviour::Works => json!({ "status": "succeeded", "result": site.id }),
            Behaviour::Declines => json!({ "observed": { "no_effect": true } }),
            Behaviour::Refuses => json!({ "observed": { "http_status": 402 } }),
            Behaviour::ActsThenAnswers500 => json!({ "observed": { "http_status": 500 } }),
            Behaviour::ActsThenRaises | Behaviour::Raises => json!({ "observed": { "classes": ["KeyError"] } }),
        };
        self.finish(begun, behaviour, report)?;
        Ok((behaviour == Behaviour::Works).then_some(site.id))
    }

    fn finish(&mut self, begun: &Value, behaviour: Behaviour, report: Value) -> Result<(), Stop> {
        let attempt = json!({ "run_id": self.ledger.run_id(), "idempotency_key": begun["idempotency_key"], "attempt": begun["attempt"] });
        let report = merged(attempt, report);
        let index = self.in_flight.iter().position(|flight| flight.begun == *begun).unwrap();
        self.in_flight[index].report = Some((behaviour, report.clone()));
        self.crash_point()?;
        self.in_flight.remove(index);
        self.ledger.ask("call.finish", report).unwrap();
        Ok(())
    }
}
