//! A service's tokens. Only their hashes are stored.

use serde::Serialize;

use super::{Row, Store, params};
use ledger_core::model::{Digest, Time};
use ledger_core::protocol::Role;
use ledger_core::{Error, Result};

#[derive(Debug, Clone, Serialize)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
}

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT name, role, created_at, revoked_at FROM tokens ", $rest)
    };
}

fn decode(row: &mut Row) -> Result<Token> {
    Ok(Token {
        name: row.take()?,
        role: row.take::<String>()?.parse().map_err(|_| Error::damaged("a token has an unknown role"))?,
        created_at: row.take()?,
        revoked_at: row.take()?,
    })
}

impl Store<'_> {
    /// `None` if the name is taken.
    pub fn add_token(&mut self, sha256: &Digest, name: &str, role: Role) -> Result<Option<Token>> {
        let sql = "INSERT INTO tokens (sha256, name, role, created_at) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        let now = self.now()?;
        self.require_sync();
        self.sql.write(sql, params![sha256, name, <&str>::from(role), now])?;
        self.token(sha256)
    }

    pub fn token(&mut self, sha256: &Digest) -> Result<Option<Token>> {
        self.one(select!("WHERE sha256 = ?1"), params![sha256], decode)
    }

    pub fn tokens(&mut self) -> Result<Vec<Token>> {
        self.all(select!("ORDER BY created_at, name"), &[], decode)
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
