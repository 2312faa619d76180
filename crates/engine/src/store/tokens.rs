//! A service's tokens. Only their hashes are stored.

use std::sync::Arc;

use serde::Serialize;

use super::statement::{lookup, statements};
use super::{Lookup, Row, Statement, Store, Value, params};
use ledger_core::model::{Digest, JobId, Time};
use ledger_core::protocol::Role;
use ledger_core::tenant::{Principal, Tenancy, Tenants};
use ledger_core::{Error, Result};

#[derive(Debug, Clone, Serialize)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
    pub expires_at: Option<Time>,
    /// Absent for one that reaches every job.
    #[serde(flatten)]
    pub tenancy: Option<Arc<Tenancy>>,
}

impl Token {
    pub fn principal(&self) -> Principal {
        self.tenancy.clone().map_or(Principal::Owner, Principal::Tenant)
    }
}

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT name, role, created_at, revoked_at, expires_at, tenant, jobs FROM tokens ", $rest)
    };
}

statements! {
    // No job's lock keeps it current, and none need: a new token may as well count from the next request on.
    TENANTS = Statement::select(select!("WHERE tenant IS NOT NULL AND role <> ?1 ORDER BY created_at, name"));
}

impl Lookup<'_> {
    pub fn tenants() -> Self {
        lookup!(TENANTS, <&str>::from(Role::Auditor))
    }
}

fn decode(row: &mut Row) -> Result<Token> {
    Ok(Token {
        name: row.take()?,
        role: row.take::<String>()?.parse().map_err(|_| Error::damaged("a token has an unknown role"))?,
        created_at: row.take()?,
        revoked_at: row.take()?,
        expires_at: row.take()?,
        tenancy: match row.take()? {
            Some(tenant) => Some(Arc::new(Tenancy { tenant, jobs: row.take_json()? })),
            None => None,
        },
    })
}

impl Store<'_> {
    /// `None` if the name is taken.
    pub fn add_token(&mut self, sha256: &Digest, token: &Token) -> Result<Option<Token>> {
        let sql = "INSERT INTO tokens (sha256, name, role, created_at, expires_at, tenant, jobs)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING";
        let Token { name, role, created_at, expires_at, tenancy, .. } = token;
        let (tenant, jobs) = tenancy.as_ref().map(|it| (&it.tenant, Value::json(JobId::default(), &it.jobs))).unzip();
        self.require_sync();
        self.sql.write(sql, params![sha256, name, <&str>::from(*role), *created_at, *expires_at, tenant, jobs])?;
        self.token(sha256)
    }

    pub fn token(&mut self, sha256: &Digest) -> Result<Option<Token>> {
        self.one(select!("WHERE sha256 = ?1"), params![sha256], decode)
    }

    pub fn tokens(&mut self) -> Result<Vec<Token>> {
        self.all(select!("ORDER BY created_at, name"), &[], decode)
    }

    /// Revoked and expired tokens count too: their jobs' keys outlast them.
    pub fn tenants(&mut self) -> Result<Tenants> {
        let tenancy = |token: Token| Some((Arc::unwrap_or_clone(token.tenancy?), token.role == Role::Agent));
        Ok(Tenants(self.look_up_all(Lookup::tenants(), decode)?.into_iter().filter_map(tenancy).collect()))
    }

    /// The row stays, so that the name in old decisions never comes to mean someone else.
    pub fn revoke_token(&mut self, name: &str) -> Result<Option<Token>> {
        let now = self.now()?;
        self.require_sync();
        self.sql
            .write("UPDATE tokens SET revoked_at = ?2 WHERE name = ?1 AND revoked_at IS NULL", params![name, now])?;
        self.one(select!("WHERE name = ?1"), params![name], decode)
    }
}
