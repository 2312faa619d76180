//! Which jobs a caller reaches, and which jobs share their ledger-wide keys.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::limits::NAME_BYTES;
use crate::model::{Digest, ShortDigest, text_in_json};
use crate::render::text::{is_unsafe, one_line};

/// For whom the store is read. It gives out no job that its principal does not reach.
#[derive(Debug, Clone, Default)]
pub enum Principal {
    Nobody,
    /// Whoever has opened the database itself, or holds a token without `--jobs`.
    #[default]
    Owner,
    Tenant(Arc<Tenancy>),
}

impl Principal {
    pub fn reaches(&self, job: &str) -> bool {
        match self {
            Self::Nobody => false,
            Self::Owner => true,
            Self::Tenant(tenancy) => tenancy.jobs.iter().any(|glob| glob.fits(job)),
        }
    }

    pub fn is_owner(&self) -> bool {
        matches!(self, Self::Owner)
    }

    /// Whether it may be given the receipts under that tenant's keys, whichever job holds them.
    pub fn belongs_to(&self, tenant: &str) -> bool {
        self.is_owner() || matches!(self, Self::Tenant(tenancy) if tenancy.tenant == tenant)
    }
}

/// What a token that is tied to jobs reaches.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct Tenancy {
    pub tenant: String,
    pub jobs: Vec<JobGlob>,
}

/// A job's name in which `*` stands for any text. It is as plain as it is so that every database can test it exactly.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobGlob(String);

impl JobGlob {
    /// The text before, between and after its stars: one to three parts.
    pub fn parts(&self) -> Vec<&str> {
        self.0.split('*').collect()
    }

    pub fn fits(&self, job: &str) -> bool {
        match self.parts()[..] {
            [start, ref middle @ .., end] => job
                .strip_prefix(start)
                .and_then(|rest| rest.strip_suffix(end))
                .is_some_and(|rest| middle.iter().all(|middle| rest.contains(middle))),
            _ => self.0 == job,
        }
    }

    fn literal_bytes(&self) -> usize {
        self.0.len() - self.0.matches('*').count()
    }
}

impl std::str::FromStr for JobGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let glob = text.replace("**", "*");
        let fault = match &glob {
            _ if glob.trim().is_empty() || glob.len() > NAME_BYTES || glob.contains(is_unsafe) => "is no job's name",
            _ if glob.contains(['?', '[', '{']) => "may have no wildcard but `*`; give several globs instead",
            _ if glob.matches('*').count() > 2 || glob.contains("**") => "has more than two `*`",
            _ => return Ok(Self(glob)),
        };
        Err(format!("`{}` {fault}", one_line(text, 80)))
    }
}

impl std::fmt::Display for JobGlob {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        to.write_str(&self.0)
    }
}

text_in_json!(JobGlob, { "type": "string" });

impl Tenancy {
    /// Without a `tenant`, a token joins that of the `earlier` ones which it replaces: those with the same globs, or
    /// with a part of them. If there is none, or they are of several tenants, its globs name a new one.
    pub fn new(mut jobs: Vec<JobGlob>, tenant: Option<String>, earlier: &[Self]) -> Self {
        jobs.sort();
        jobs.dedup();
        let same = earlier.iter().rfind(|other| other.jobs == jobs);
        let mut parts = earlier.iter().filter(|other| other.jobs.iter().all(|glob| jobs.contains(glob)));
        let part = parts.next().filter(|first| parts.all(|other| other.tenant == first.tenant));
        let own_name = || jobs.iter().map(JobGlob::to_string).collect::<Vec<_>>().join(" ");
        Self { tenant: tenant.or(same.or(part).map(|other| other.tenant.clone())).unwrap_or_else(own_name), jobs }
    }
}

/// The tenancies of all tokens that were ever made to run jobs, oldest first, each with whether it is an agent's.
///
/// A job's tenant follows from its name and not from its caller, so that an operator who resumes it meets the same keys.
pub struct Tenants(pub Vec<(Tenancy, bool)>);

impl Tenants {
    /// The tenants whose globs fit the job. Its own comes first: by an agent's token, the closest glob, then the newest.
    pub fn of(&self, job: &str) -> Vec<&str> {
        let ranked = self.0.iter().enumerate().filter_map(|(age, (tenancy, is_agent))| {
            let closest = tenancy.jobs.iter().filter(|glob| glob.fits(job)).map(JobGlob::literal_bytes).max()?;
            Some((Reverse((is_agent, closest, Reverse(tenancy.jobs.len()), age)), tenancy.tenant.as_str()))
        });
        let (mut ranked, mut tenants) = (Vec::from_iter(ranked), Vec::new());
        ranked.sort();
        for (_, tenant) in ranked {
            tenants.extend(Some(tenant).filter(|tenant| !tenants.contains(tenant)));
        }
        tenants
    }
}

/// What a tenant's jobs know a ledger-wide key by.
pub fn key_of(tenant: &str, key: &ShortDigest) -> ShortDigest {
    Digest::of_parts(&[b"tenant", tenant.as_bytes(), &key.0]).shortened()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenancy(globs: &[&str], earlier: &[Tenancy]) -> Tenancy {
        Tenancy::new(globs.iter().map(|glob| glob.parse().unwrap()).collect(), None, earlier)
    }

    #[test]
    fn a_token_joins_the_tenant_of_one_that_it_replaces() {
        let earlier = [tenancy(&["acme/*"], &[]), tenancy(&["other/*"], &[])];
        assert_eq!(tenancy(&["acme/**"], &earlier).tenant, "acme/*");
        assert_eq!(tenancy(&["eu/*", "acme/*"], &earlier).tenant, "acme/*");
        assert_eq!(tenancy(&["other/*", "acme/*"], &earlier).tenant, "acme/* other/*");
    }

    #[test]
    fn a_token_that_spans_tenants_does_not_merge_them() {
        let globs = [&["c/acme/*"][..], &["c/other/*"], &["c/*"], &["c/acme/*", "c/other/*"]];
        let mut all = Vec::from_iter(globs.map(|globs| (tenancy(globs, &[]), true)));
        all.push((tenancy(&["c/acme/billing/*"], &[]), false));
        let tenants = Tenants(all);
        assert_eq!(tenants.of("c/acme/billing/1"), ["c/acme/*", "c/acme/* c/other/*", "c/*", "c/acme/billing/*"]);
        assert_eq!(tenants.of("c/other/1")[0], "c/other/*");
        assert_eq!(tenants.of("d"), [""; 0]);
    }
}
