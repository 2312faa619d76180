//! Finds the server among an address's hosts, by libpq's rules.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Address, Host, Target};
use super::errors::{translate, unavailable};
use super::session::last_row;
use ledger_core::{Code, Error, Result};

/// For so long a host that did not answer is tried last, so that each new connection does not wait for it again.
const TRIED_LAST: Duration = Duration::from_secs(60);
/// Resetting `application_name`, for this statement only, shows the one with which the server's session began. A
/// pooler begins sessions by itself, and sets each client's name afterwards.
const GREETING: &str =
    "SELECT pg_is_in_recovery(), current_setting('transaction_read_only'), set_config('application_name', NULL, true)";

pub type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

pub struct Connected {
    pub client: Client,
    pub connection: Connection,
    /// Each transaction may get another session of the server, so nothing may outlast one.
    pub is_pooled: bool,
}

pub struct Connector {
    pub address: Address,
    silent_hosts: Mutex<Vec<(Host, Instant)>>,
}

enum Refusal {
    TryNext(Error),
    /// The server is there and said no. To go on would record on another server than `psql` shows.
    Stop(Error),
}

impl From<tokio_postgres::Error> for Refusal {
    fn from(cause: tokio_postgres::Error) -> Self {
        let is_away = cause.code().is_none_or(|state| *state == SqlState::CANNOT_CONNECT_NOW);
        let error = translate(cause);
        if is_away && error.code == Code::Unavailable { Self::TryNext(error) } else { Self::Stop(error) }
    }
}

impl Connector {
    pub fn new(address: Address) -> Self {
        Self { address, silent_hosts: Mutex::default() }
    }

    pub async fn connect(&self) -> Result<Connected> {
        let targets = match self.address.target {
            Target::PreferStandby => vec![Target::Standby, Target::Any],
            target => vec![target],
        };
        let mut failure = unavailable("its host has no address");
        for target in targets {
            for named in self.in_order(self.address.hosts.clone()) {
                let found = self.in_time(&named, look_up(&named)).await.flatten();
                for host in self.in_order(found.map_err(|error| failure = error).unwrap_or_default()) {
                    match self.in_time(&host, self.log_in(&host, target)).await {
                        Ok(Ok(connected)) => return Ok(connected),
                        Ok(Err(Refusal::Stop(error))) => return Err(error),
                        Ok(Err(Refusal::TryNext(error))) | Err(error) => failure = error,
                    }
                }
            }
        }
        Err(failure)
    }

    fn in_order(&self, mut hosts: Vec<Host>) -> Vec<Host> {
        if self.address.in_random_order {
            hosts.sort_by_cached_key(|_| uuid::Uuid::new_v4());
        }
        let mut silent = self.silent_hosts.lock();
        silent.retain(|(_, since)| since.elapsed() < TRIED_LAST);
        hosts.sort_by_key(|host| {
            silent.iter().any(|(other, _)| other == host || Host { ip: None, ..other.clone() } == *host)
        });
        hosts
    }

    /// The driver's own limit would cover the socket, but not the login, where a frozen server keeps its caller.
    async fn in_time<T>(&self, host: &Host, work: impl Future<Output = T>) -> Result<T> {
        let limit = self.address.connect_timeout;
        timeout(limit, work).await.map_err(|_| {
            self.silent_hosts.lock().push((host.clone(), Instant::now()));
            unavailable(&format!("no answer in {} s", limit.as_secs()))
        })
    }

    async fn log_in(&self, host: &Host, target: Target) -> Result<Connected, Refusal> {
        let mut config = self.address.config.clone();
        config.host(&host.name).port(host.port);
        if let Some(password) = self.address.stored_password(host) {
            config.password(password);
        }
        match host.ip {
            Some(ip) => config.hostaddr(ip),
            None => config.ssl_mode(SslMode::Disable),
        };
        let (client, mut connection) = config.connect(self.address.tls.clone()).await?;
        let answer = match select(pin!(client.simple_query(GREETING)), &mut connection).await {
            Either::Left((answer, _)) => last_row(&answer?),
            Either::Right((closed, _)) => closed.map(|()| Vec::new())?,
        };
        let [in_recovery, read_only, first_name] = &answer[..] else {
            return Err(Refusal::TryNext(unavailable("it closed the connection")));
        };
        if !fits(target, in_recovery == "t", read_only == "on") {
            return Err(Refusal::TryNext(unavailable(&format!("no server fits target_session_attrs={target}"))));
        }
        let is_pooled = self.address.is_pooled || config.get_application_name() != Some(first_name);
        Ok(Connected { client, connection, is_pooled })
    }
}

/// The host once for each of its IP addresses, since each gets a timeout of its own.
async fn look_up(host: &Host) -> Result<Vec<Host>> {
    if host.is_socket() || host.ip.is_some() {
        return Ok(vec![host.clone()]);
    }
    let found = tokio::net::lookup_host((&*host.name, host.port)).await;
    let found = found.map_err(|cause| unavailable(&cause.to_string()))?;
    Ok(found.map(|address| Host { ip: Some(address.ip()), ..host.clone() }).collect())
}

fn fits(target: Target, is_standby: bool, is_read_only: bool) -> bool {
    match target {
        Target::Any | Target::PreferStandby => true,
        Target::ReadWrite => !is_read_only,
        Target::ReadOnly => is_read_only,
        Target::Primary => !is_standby,
        Target::Standby => is_standby,
    }
}
