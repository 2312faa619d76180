//! `ledger token`.

use clap::Subcommand;
use ledger_client::Use;
use ledger_core::model::{Digest, Period, Time};
use ledger_core::protocol::Access;
use ledger_core::protocol::Role;
use ledger_core::render::text::{is_unsafe, listed, one_line};
use ledger_core::tenant::{JobGlob, Tenancy};
use ledger_core::{Code, Error, Result};
use ledger_engine::database::Engine;
use ledger_engine::store::tokens::Token;
use serde_json::json;

use super::{auth, open_database};
use ledger_console::args::{Format, Options, word};
use ledger_console::{out, table};

/// The token in the first start's link. It may land in a log, so it always expires.
const FIRST_START: &str = "first-start";
const FIRST_START_SECONDS: f64 = 86_400.0;
const NAME_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct TokenArgs {
    #[command(subcommand)]
    command: TokenCommand,
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Print a new token; only its hash is stored
    Create {
        /// An agent runs jobs, an auditor only reads, an operator may do everything
        #[arg(long, value_parser = word::<Role>())]
        role: Role,
        /// Recorded with each decision made with it [default: the role and a few random digits]
        #[arg(long)]
        name: Option<String>,
        /// Reach only the jobs whose names fit, such as 'acme/*'; may be repeated [default: every job]
        #[arg(long, value_name = "GLOB")]
        jobs: Vec<JobGlob>,
        /// Whose ledger-wide keys its jobs share [default: that of earlier tokens with these globs]
        #[arg(long, requires = "jobs", value_name = "NAME")]
        tenant: Option<String>,
        /// Refuse it after so long, such as 30d [default: never]
        #[arg(long, value_name = "PERIOD")]
        expires: Option<Period>,
    },
    /// List the tokens by name
    List,
    /// Refuse a token from now on, on every node
    Revoke {
        /// Its name, or the token itself
        name: String,
    },
}

impl TokenArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let open = |purpose| open_database(&options.settings()?, purpose);
        match self.command {
            TokenCommand::Create { role, name, jobs, tenant, expires } => {
                let name = name.unwrap_or_else(|| format!("{role}-{}", &random_digits()[..6]));
                check_name(&name)?;
                if tenant.as_ref().is_some_and(|tenant| tenant.trim().is_empty() || tenant.contains(is_unsafe)) {
                    return Err(Error::invalid("a tenant's name must be printable, and not empty"));
                }
                let wish = Wish { name: &name, role, jobs, tenant, expires };
                let (secret, token) = create(&open(Use::Recording)?, &wish)?.ok_or_else(|| {
                    Error::new(Code::AlreadyExists, format!("there is a token named {name} already"))
                        .hint("choose another name: decisions record it, so not even a revoked one is used again")
                })?;
                match self.format {
                    Format::Json => out::json(&Created { about: &token, token: &secret }),
                    Format::Text => out::line(secret),
                }
                let tenant =
                    token.tenancy.map(|it| format!(", which shares the ledger-wide keys of tenant `{}`", it.tenant));
                out::say(format!(
                    "created the {role} token {name}{}; it cannot be shown again",
                    tenant.unwrap_or_default()
                ));
            }
            TokenCommand::List => {
                let tokens = open(Use::Looking)?.transact(Access::Read, |mut store| store.tokens())?;
                match self.format {
                    Format::Json => out::json(&json!({ "tokens": tokens })),
                    Format::Text => table::print(
                        ["NAME", "ROLE", "CREATED", "STATUS", "EXPIRES", "JOBS", "TENANT"],
                        7,
                        tokens.iter().map(row),
                    ),
                }
            }
            TokenCommand::Revoke { name } => {
                let token = revoke(&open(Use::Maintaining)?, &name)?;
                match self.format {
                    Format::Json => out::json(&token),
                    Format::Text => out::line(format!("Revoked {}", token.name)),
                }
            }
        }
        Ok(0)
    }
}

/// Why the token no longer counts.
pub fn lapse(token: &Token, now: Time) -> Option<&'static str> {
    let expired = expiry(token).is_some_and(|at| now >= at);
    token.revoked_at.map(|_| "revoked").or(expired.then_some("expired"))
}

fn expiry(token: &Token) -> Option<Time> {
    token.expires_at.or((token.name == FIRST_START).then(|| token.created_at.plus_seconds(FIRST_START_SECONDS)))
}

/// An operator's token, unless the ledger has been served before.
pub fn for_first_start(engine: &Engine) -> Result<Option<String>> {
    let wish = Wish { name: FIRST_START, role: Role::Operator, jobs: Vec::new(), tenant: None, expires: None };
    Ok(create(engine, &wish)?.map(|(secret, _)| secret))
}

struct Wish<'a> {
    name: &'a str,
    role: Role,
    jobs: Vec<JobGlob>,
    tenant: Option<String>,
    expires: Option<Period>,
}

#[derive(serde::Serialize)]
struct Created<'a> {
    #[serde(flatten)]
    about: &'a Token,
    token: &'a str,
}

/// With its secret; `None` if the name is taken.
fn create(engine: &Engine, wish: &Wish) -> Result<Option<(String, Token)>> {
    // By this prefix, `render::mask` knows one wherever it turns up.
    let secret = format!("ldg_{}{}", random_digits(), random_digits());
    let added = engine.transact(Access::Administer, |mut store| {
        let earlier: Vec<Tenancy> = store.tenants()?.0.into_iter().map(|(tenancy, _)| tenancy).collect();
        let (now, is_tied) = (store.now()?, !wish.jobs.is_empty());
        let token = Token {
            name: wish.name.to_owned(),
            role: wish.role,
            created_at: now,
            revoked_at: None,
            expires_at: wish.expires.map(|period| now.plus_seconds(period.seconds())),
            tenancy: is_tied.then(|| Tenancy::new(wish.jobs.clone(), wish.tenant.clone(), &earlier).into()),
        };
        store.add_token(&Digest::of(&secret), &token)
    })?;
    Ok(added.map(|token| (secret, token)))
}

fn revoke(engine: &Engine, name_or_secret: &str) -> Result<Token> {
    let revoked = engine.transact(Access::Administer, |mut store| {
        let by_secret = store.token(&Digest::of(name_or_secret))?;
        store.revoke_token(by_secret.as_ref().map_or(name_or_secret, |token| &token.name))
    })?;
    let token = revoked.ok_or_else(|| {
        Error::new(Code::NotFound, format!("there is no token {}", one_line(name_or_secret, NAME_CHARS)))
            .hint("`ledger token list` shows their names")
    })?;
    // Once this is over, no node remembers it as valid.
    std::thread::sleep(auth::MEMORY);
    Ok(token)
}

fn random_digits() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

fn check_name(name: &str) -> Result<()> {
    let unprintable = name.chars().any(|character| character.is_control() || is_unsafe(character));
    if name.trim().is_empty() || name.chars().count() > NAME_CHARS || unprintable {
        return Err(Error::invalid(format!("a token's name must be 1 to {NAME_CHARS} printable characters")));
    }
    if name == FIRST_START {
        return Err(Error::invalid(format!("the name {FIRST_START} belongs to the link that `ledger serve` prints")));
    }
    Ok(())
}

fn row(token: &Token) -> [String; 7] {
    let status = lapse(token, ledger_engine::clock::now()).unwrap_or("active");
    let expires = expiry(token).map_or("never".to_owned(), table::local);
    let (jobs, tenant) =
        token.tenancy.as_ref().map_or(("all".to_owned(), String::new()), |it| (listed(&it.jobs), it.tenant.clone()));
    [
        token.name.clone(),
        token.role.to_string(),
        table::local(token.created_at),
        status.to_owned(),
        expires,
        jobs,
        tenant,
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_starts_token_expires_unasked() {
        let token = |name: &str| Token {
            name: name.into(),
            role: Role::Operator,
            created_at: Time(0),
            revoked_at: None,
            expires_at: None,
            tenancy: None,
        };
        let (soon, later) = (Time(0).plus_seconds(3600.0), Time(0).plus_seconds(90_000.0));
        assert_eq!(lapse(&token(FIRST_START), soon), None);
        assert_eq!(lapse(&token(FIRST_START), later), Some("expired"));
        assert_eq!(lapse(&token("ana"), later), None);
    }
}
