//! Reads a `postgres://` address. No message quotes it, since it may hold a password.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{errors, tls};
use ledger_core::render::text::one_line;
use ledger_core::{Error, Result};

const DEFAULT_POOL_SIZE: u32 = 12;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The parameters that the driver does not know, or not fully.
const OWN_PARAMETERS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "pool_size"];

pub struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    pub pool_size: u32,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (mut config, own) = split(url.trim())?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            config.host_path("/tmp").host_path("/var/run/postgresql");
        }
        if let (None, Some(password)) = (config.get_password(), std::env::var_os("PGPASSWORD")) {
            config.password(password.as_encoded_bytes());
        }
        if config.get_application_name().is_none() {
            config.application_name("tool-ledger");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_LIMIT);
        }
        if config.get_keepalives_interval().is_none() {
            config.keepalives_idle(Duration::from_secs(15)).keepalives_interval(Duration::from_secs(5));
        }
        let given = |name| own.get(name).map(String::as_str);
        let files = tls::Files { roots: given("sslrootcert"), certificate: given("sslcert"), key: given("sslkey") };
        let encrypted = needs_tls(&config, given("sslmode"), files.roots.or(files.certificate).is_some())?;
        config.ssl_mode(if encrypted { SslMode::Require } else { SslMode::Disable });
        let pool_size = given("pool_size").map_or(Some(DEFAULT_POOL_SIZE), |size| size.parse().ok());
        let pool_size = pool_size.filter(|size| (1..=1000).contains(size));
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(if encrypted { tls::verifying(&files)? } else { tls::unused() }),
            pool_size: pool_size.ok_or_else(|| malformed("`pool_size` must be a number from 1 to 1000"))?,
        })
    }

    /// Says which database the error is about.
    pub fn blame(&self, error: Error) -> Error {
        let config = &self.config;
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        let mut hosts: Vec<String> = config.get_hosts().iter().map(name).collect();
        hosts.extend(config.get_hostaddrs().iter().map(IpAddr::to_string));
        let port = config.get_ports().first().unwrap_or(&5432);
        let server = format!("{}:{port}/{}", hosts.join(","), config.get_dbname().unwrap_or_default());
        error.context(format!("cannot use PostgreSQL at {}", one_line(&server, 300)))
    }
}

/// The driver's part of the address, and the parameters that are read here.
fn split(url: &str) -> Result<(Config, HashMap<&str, String>)> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    // The driver would take the rest of such a password for the host, and errors name the host.
    if rest.rsplit_once('@').is_some_and(|(credentials, _)| credentials.contains(['@', '/', '?'])) {
        return Err(malformed("in a name or a password, write @ as %40, / as %2F and ? as %3F"));
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut own, mut others) = (HashMap::new(), Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=').filter(|(name, _)| OWN_PARAMETERS.contains(name)) {
            Some((name, value)) => _ = own.insert(name, decoded(value)?),
            None => others.push(parameter),
        }
    }
    Ok((by_driver(&format!("{base}?{}", others.join("&")))?, own))
}

fn by_driver(url: &str) -> Result<Config> {
    url.parse().map_err(|cause| malformed(&errors::causes(&cause)))
}

/// Percent-decoded, just as the other parameters are.
fn decoded(value: &str) -> Result<String> {
    let escaped = value.replace('@', "%40");
    Ok(by_driver(&format!("postgres://?dbname={escaped}"))?.get_dbname().unwrap_or_default().to_owned())
}

/// There is no mode that falls back to plain text, nor one that skips verification.
fn needs_tls(config: &Config, sslmode: Option<&str>, has_certificates: bool) -> Result<bool> {
    match sslmode {
        Some("disable") => Ok(false),
        Some("require" | "verify-ca" | "verify-full") => Ok(true),
        None | Some("allow" | "prefer") => Ok(has_certificates || !is_local(config)),
        Some(_) => Err(malformed("`sslmode` must be verify-full or disable")),
    }
}

fn is_local(config: &Config) -> bool {
    let local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    };
    match config.get_hostaddrs() {
        [] => config.get_hosts().iter().all(local),
        addresses => addresses.iter().all(IpAddr::is_loopback),
    }
}

fn malformed(why: &str) -> Error {
    Error::invalid(format!("the PostgreSQL address is malformed: {}", one_line(why, 200)))
        .hint("write postgres://USER@HOST:PORT/DATABASE?NAME=VALUE, with the password in $PGPASSWORD")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_encrypted(url: &str) -> bool {
        let (config, own) = split(url).unwrap();
        needs_tls(&config, own.get("sslmode").map(String::as_str), own.contains_key("sslrootcert")).unwrap()
    }

    #[test]
    fn only_this_machine_is_spoken_to_in_plain_text() {
        for rest in ["localhost/db", "127.0.0.1:5433/db", "[::1]/db", "%2Frun/db", "/db?host=/run"] {
            assert!(!is_encrypted(&format!("postgres://me@{rest}")), "{rest}");
        }
        for rest in [
            "db.example/db",
            "db.example/db?sslmode=prefer",
            "localhost.example/db",
            "localhost,db.example/db",
            "localhost/db?host=db.example",
            "localhost/db?hostaddr=192.0.2.1",
            "localhost/db?sslmode=require",
            "localhost/db?sslrootcert=ca.pem",
        ] {
            assert!(is_encrypted(&format!("postgres://me@{rest}")), "{rest}");
        }
        assert!(!is_encrypted("postgres://db.example/db?sslmode=disable"));
    }

    #[test]
    fn own_parameters_are_decoded_and_the_others_passed_on() {
        let (config, own) = split("postgres://me:p%40ss@h/db?sslrootcert=/my%20ca.pem&application_name=a").unwrap();
        assert_eq!(own["sslrootcert"], "/my ca.pem");
        assert_eq!((config.get_password(), config.get_application_name()), (Some(&b"p@ss"[..]), Some("a")));
    }

    #[test]
    fn a_malformed_address_is_refused_without_its_password() {
        for rest in [
            "me:x@hunter2@localhost/db",
            "me:x/hunter2@localhost/db",
            "localhost/db?password=x@hunter2",
            "me:hunter2@localhost:port/db",
            "me:hunter2@localhost/db?sslmode=maybe",
            "me:hunter2@localhost/db?pool_size=0",
            "me:hunter2@localhost/db?unheard=of",
        ] {
            let message = Address::parse(&format!("postgres://{rest}")).err().expect(rest).to_string();
            assert!(message.contains("malformed") && !message.contains("hunter2"), "{message}");
        }
    }
}
