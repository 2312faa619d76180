//! A plan: steps that need one another. Reading and checking one runs nothing.

mod runner;

use std::collections::HashMap;
use std::path::{Component, Path};

use ledger_client::read_settings_file;
use ledger_core::limits::{SETTINGS_FILE_BYTES, TOML_PLAN_BYTES};
use ledger_core::model::Effect;
use ledger_core::render::text::{listed, one_line};
use ledger_core::{Code, Error, Result};
use serde::Deserialize;

use crate::exec::environment;

const MAX_ID_BYTES: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, alias = "steps")]
    step: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    id: String,
    run: String,
    #[serde(default)]
    needs: Vec<String>,
    when: Option<String>,
    #[serde(default, deserialize_with = "ledger_core::model::in_any_case")]
    effect: Option<Effect>,
    #[serde(default)]
    inputs: Vec<String>,
    #[serde(default)]
    env: Vec<String>,
    #[serde(default)]
    outputs: Vec<String>,
    #[serde(default)]
    approval: bool,
}

pub struct Plan {
    steps: Vec<Step>,
    /// For each step, the positions of those that it needs, and of those that need it.
    needs: Vec<Vec<usize>>,
    needed_by: Vec<Vec<usize>>,
}

impl Plan {
    pub fn load(path: &Path) -> Result<Self> {
        let invalid = |fault: String| {
            Error::new(Code::InvalidPlan, format!("the plan {} cannot be used: {}", path.display(), fault.trim_end()))
                .hint("correct the file; nothing was run or recorded")
        };
        let text = read_settings_file(path, SETTINGS_FILE_BYTES).map_err(|error| invalid(error.message))?;
        let file: File = match text.trim_start().starts_with('{') {
            true => serde_json::from_str(&text).map_err(|cause| invalid(cause.to_string()))?,
            false if text.len() as u64 > TOML_PLAN_BYTES => {
                return Err(invalid(format!(
                    "it is larger than {TOML_PLAN_BYTES} bytes; write so large a plan as JSON"
                )));
            }
            false => toml::from_str(&text).map_err(|cause| invalid(cause.to_string()))?,
        };
        if file.step.is_empty() {
            return Err(invalid("it has no [[step]]".to_owned()));
        }
        file.step.iter().try_for_each(Step::check).map_err(invalid)?;
        Self::link(file.step).map_err(|fault| invalid(format!("graph failure: {fault}")))
    }

    fn link(steps: Vec<Step>) -> Result<Self, String> {
        let mut positions = HashMap::new();
        if let Some((_, twice)) =
            steps.iter().enumerate().find(|&(position, step)| positions.insert(&step.id, position).is_some())
        {
            return Err(format!("duplicate id: two steps are called `{}`", twice.id));
        }
        let (mut needs, mut needed_by) = (Vec::new(), vec![Vec::new(); steps.len()]);
        for (position, step) in steps.iter().enumerate() {
            let unknown = |need: &str| {
                format!("unknown dependency: step `{}` needs `{}`, which is no step", step.id, one_line(need, 100))
            };
            let mut own = step
                .needs
                .iter()
                .map(|need| positions.get(need).copied().ok_or_else(|| unknown(need)))
                .collect::<Result<Vec<_>, _>>()?;
            own.sort_unstable();
            own.dedup();
            for &need in &own {
                needed_by[need].push(position);
            }
            needs.push(own);
        }
        let plan = Self { steps, needs, needed_by };
        plan.find_cycle().map_or(Ok(plan), |cycle| {
            Err(format!("a cycle: each of these needs the next, and the last the first: {cycle}"))
        })
    }

    fn find_cycle(&self) -> Option<String> {
        let mut waiting: Vec<usize> = self.needs.iter().map(Vec::len).collect();
        let mut ready: Vec<usize> = (0..waiting.len()).filter(|&step| waiting[step] == 0).collect();
        while let Some(step) = ready.pop() {
            for &next in &self.needed_by[step] {
                waiting[next] -= 1;
                if waiting[next] == 0 {
                    ready.push(next);
                }
            }
        }
        // Every step that is left needs another that is left, so following them leads into a cycle.
        let next = |&step: &usize| self.needs[step].iter().copied().find(|&need| waiting[need] > 0);
        let inside = std::iter::successors(waiting.iter().position(|&count| count > 0), next).nth(waiting.len())?;
        let cycle = std::iter::successors(Some(inside), |step| next(step).filter(|&need| need != inside));
        Some(listed(cycle.map(|step| &self.steps[step].id)))
    }
}

impl Step {
    fn check(&self) -> Result<(), String> {
        // The id becomes a file's name under $LEDGER_OUTPUTS.
        let plain = self.id.chars().all(|c| c.is_alphanumeric() || "_-.: ".contains(c));
        if !plain || self.id.trim().is_empty() || self.id.starts_with('.') || self.id.len() > MAX_ID_BYTES {
            let id = one_line(&self.id, 100);
            return Err(format!(
                "the id `{id}` must be 1 to {MAX_ID_BYTES} letters, digits, spaces or `_-.:`, and not start with a dot"
            ));
        }
        if [Some(&self.run), self.when.as_ref()]
            .into_iter()
            .flatten()
            .any(|line| line.trim().is_empty() || line.contains('\0'))
        {
            return Err(format!("step `{}`: `run` and `when` must be shell lines, not empty", self.id));
        }
        for name in &self.env {
            environment::check_name(name).map_err(|fault| format!("step `{}`: `env` {fault}", self.id))?;
        }
        let inside = |path: &&String| {
            !path.is_empty()
                && !path.contains('\0')
                && Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        match self.outputs.iter().find(|path| !inside(path)) {
            Some(path) => Err(format!(
                "step `{}`: the output `{}` must be a path inside the workspace",
                self.id,
                one_line(path, 200)
            )),
            None => Ok(()),
        }
    }
}
