//! The one rule of tenants: the store gives out no job that its principal does not reach.
//!
//! Every other row is read by its job's id, so the rule stands in the statements that can yield one.

use ledger_core::tenant::{JobGlob, Principal};

use super::search::Conditions;
use super::{Store, Value};

impl Store<'_> {
    pub fn acting_for<'b>(&'b mut self, principal: &'b Principal) -> Store<'b> {
        Store { principal, ..self.reborrow() }
    }

    pub fn reaches(&self, job: &str) -> bool {
        self.principal.reaches(job)
    }

    /// ` AND …` for a statement with those parameters, in which `job_id` is an expression; and all its parameters.
    pub(super) fn and_reached<'v>(&self, job_id: &str, params: &[Value<'v>]) -> (String, Vec<Value<'v>>) {
        let mut all = Conditions { sql: String::new(), values: params.to_vec() };
        all.on_job_id(self.principal, job_id);
        (all.sql.replacen("WHERE", " AND", 1), all.values)
    }
}

impl Conditions<'_> {
    pub fn on_job_id(&mut self, principal: &Principal, job_id: &str) {
        if let Some(test) = self.reach(principal, "own.job") {
            self.require(&format!("EXISTS (SELECT 1 FROM job_headers own WHERE own.id = ({job_id}) AND {test})"));
        }
    }

    pub fn on_job_name(&mut self, principal: &Principal, name: &str) {
        self.reach(principal, name).iter().for_each(|test| self.require(test));
    }

    fn reach(&mut self, principal: &Principal, name: &str) -> Option<String> {
        let globs = match principal {
            Principal::Owner => return None,
            Principal::Nobody => &[][..],
            Principal::Tenant(tenancy) => &tenancy.jobs,
        };
        Some(format!("(1 = 0{})", String::from_iter(globs.iter().map(|glob| format!(" OR {}", self.fit(glob, name))))))
    }

    /// Without `LIKE`, which ignores case on SQLite.
    fn fit(&mut self, glob: &JobGlob, name: &str) -> String {
        let parts = glob.parts();
        let bound: Vec<String> = parts.iter().map(|&part| self.bind(part.to_owned())).collect();
        let [start, middle @ .., end] = &bound[..] else { return format!("{name} = {}", bound[0]) };
        let (before, after) = (parts[0].chars().count(), parts[parts.len() - 1].chars().count());
        let mut test =
            format!("substr({name}, 1, {before}) = {start} AND substr({name}, length({name}) - {after} + 1) = {end}");
        for middle in middle {
            let rest = format!("substr({name}, {before} + 1, length({name}) - {before} - {after})");
            test += &format!(" AND replace({rest}, {middle}, '') <> {rest}");
        }
        // PostgreSQL refuses a negative length, and keeps to no order but that of a CASE.
        format!("CASE WHEN length({name}) >= {} THEN {test} ELSE 1 = 0 END", before + after)
    }
}
