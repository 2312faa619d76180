//! What a `postgres://` address asks for. Its parameters mean what they mean to libpq.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::environment::Environment;
use super::parameters::{Parameters, malformed};
use super::{errors, password_file, tls};
use ledger_core::render::text::one_line;
use ledger_core::{Error, Result};

const DEFAULT_POOL_SIZE: u32 = 12;
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_SOCKETS: [&str; 2] = ["/tmp", "/var/run/postgresql"];
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// These change nothing: the ledger always speaks UTF-8, without GSSAPI or compression. `supa` is Supabase's label.
const WITHOUT_EFFECT: [&str; 6] =
    ["client_encoding", "gssdelegation", "gsslib", "krbsrvname", "sslcompression", "supa"];
/// Parameters of which only these values are met.
const MET: [(&str, &[&str]); 4] = [
    ("gssencmode", &["disable", "prefer"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("ssl_max_protocol_version", &["TLSv1.3"]),
    ("sslsni", &["1"]),
];

pub struct Address {
    /// All but the server.
    pub config: Config,
    pub hosts: Vec<Host>,
    pub in_random_order: bool,
    pub target: Target,
    pub connect_timeout: Duration,
    pub tls: MakeRustlsConnect,
    pub pool_size: u32,
    /// The address says that it leads to a pooler. If not, each connection finds out.
    pub is_pooled: bool,
    /// Consulted at each login, if no password is given.
    password_file: Option<PathBuf>,
    /// The variables and files that completed it.
    sources: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    /// A name, an IP address, or the folder of a socket.
    pub name: String,
    /// Given, it spares looking up the name.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

/// `target_session_attrs`.
#[derive(Debug, Clone, Copy, PartialEq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.ip.is_none() && self.name.starts_with('/')
    }

    fn is_local(&self) -> bool {
        let ip = self.ip.or_else(|| self.name.parse().ok());
        ip.map_or(self.is_socket() || self.name == "localhost", |ip| ip.is_loopback())
    }
}

impl Address {
    pub fn parse(url: &str, environment: &Environment) -> Result<Self> {
        let mut given = Parameters::parse(url.trim())?;
        // Certificates in the environment may be meant for other servers, so they do not turn TLS on.
        let names_certificates = given.get("sslrootcert").or(given.get("sslcert")).is_some();
        let sources = environment.complete(&mut given)?;
        let passfile = given.take("passfile").map(PathBuf::from).or_else(|| environment.in_home(".pgpass"));
        let password_file = passfile.filter(|_| given.password.is_none());
        match Self::of(given, names_certificates) {
            Ok(address) => Ok(Self { password_file, sources, ..address }),
            Err(error) if sources.is_empty() => Err(error),
            Err(error) => Err(error.context(format!("with {}", sources.join(", ")))),
        }
    }

    fn of(mut given: Parameters, names_certificates: bool) -> Result<Self> {
        let hosts = hosts(&mut given)?;
        let [roots, certificate, key] = ["sslrootcert", "sslcert", "sslkey"].map(|name| given.take(name));
        let files = tls::Files { roots: roots.as_deref(), certificate: certificate.as_deref(), key: key.as_deref() };
        let encrypted = needs_tls(&hosts, given.take("sslmode"), names_certificates)?;
        let pool_size = given.take("pool_size").map_or(Some(DEFAULT_POOL_SIZE), |size| size.parse().ok());
        let pool_size = pool_size.filter(|size| (1..=1000).contains(size));
        let target = given.take("target_session_attrs").map_or(Ok(Target::Any), |target| target.parse());
        let connect_timeout = match given.take("connect_timeout").map(|seconds| seconds.parse::<i64>()) {
            None => CONNECT_LIMIT,
            Some(Ok(..=0)) => Duration::MAX,
            Some(Ok(seconds)) => Duration::from_secs(seconds.unsigned_abs()),
            Some(Err(_)) => return Err(malformed("`connect_timeout` must be a number of seconds")),
        };
        Ok(Self {
            hosts,
            in_random_order: choice(&mut given, "load_balance_hosts", ["disable", "random"])?,
            target: target
                .map_err(|_| malformed("`target_session_attrs` must be one of libpq's, such as read-write"))?,
            connect_timeout,
            pool_size: pool_size.ok_or_else(|| malformed("`pool_size` must be a number from 1 to 1000"))?,
            is_pooled: choice(&mut given, "pgbouncer", ["false", "true"])?,
            config: driver_config(given, encrypted)?,
            tls: MakeRustlsConnect::new(if encrypted { tls::verifying(&files)? } else { tls::unused() }),
            password_file: None,
            sources: Vec::new(),
        })
    }

    /// The password file's entry for that server.
    pub fn stored_password(&self, host: &Host) -> Option<String> {
        let text = password_file::read(self.password_file.as_ref()?)?;
        let user = self.config.get_user().map_or_else(whoami::username, str::to_owned);
        let name = if DEFAULT_SOCKETS.contains(&&*host.name) { "localhost" } else { &host.name };
        let database = self.config.get_dbname().unwrap_or(&user);
        password_file::password_in(&text, [name, &host.port.to_string(), database, &user])
    }

    /// Says which database the error is about.
    pub fn blame(&self, error: Error) -> Error {
        let hosts: Vec<String> = self.hosts.iter().map(|host| format!("{}:{}", host.name, host.port)).collect();
        let server = format!("{}/{}", hosts.join(","), self.config.get_dbname().unwrap_or_default());
        let sources =
            if self.sources.is_empty() { String::new() } else { format!(" (with {})", self.sources.join(", ")) };
        error.context(format!("cannot use PostgreSQL at {}{sources}", one_line(&server, 300)))
    }
}

/// For a parameter with two values: whether it has the second. The first is the default.
fn choice(given: &mut Parameters, name: &str, [first, second]: [&str; 2]) -> Result<bool> {
    match given.take(name) {
        Some(value) if value != first && value != second => {
            Err(malformed(&format!("`{name}` must be {first} or {second}")))
        }
        value => Ok(value.is_some_and(|value| value == second)),
    }
}

fn hosts(given: &mut Parameters) -> Result<Vec<Host>> {
    let [names, ips, ports] = ["host", "hostaddr", "port"].map(|name| given.take_list(name));
    let count = names.len().max(ips.len()).max(1);
    if [&names, &ips].iter().any(|list| !list.is_empty() && list.len() != count) {
        return Err(malformed("`host` and `hostaddr` must list as many servers"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(malformed(&format!("it has {} ports for {count} hosts", ports.len())));
    }
    let item = |list: &[String], index: usize| list.get(index).or(list.first()).filter(|it| !it.is_empty()).cloned();
    let mut hosts = Vec::new();
    for index in 0..count {
        let port = item(&ports, index).map_or(Ok(DEFAULT_PORT), |port| port.parse());
        let port = port.map_err(|_| malformed("a port must be a number up to 65535"))?;
        let ip = item(&ips, index).map(|ip| ip.parse()).transpose();
        let ip = ip.map_err(|_| malformed("`hostaddr` must be an IP address"))?;
        match item(&names, index).or(item(&ips, index)) {
            Some(name) => hosts.push(Host { name, ip, port }),
            None => hosts.extend(DEFAULT_SOCKETS.map(|folder| Host { name: folder.to_owned(), ip, port })),
        }
    }
    Ok(hosts)
}

/// There is no mode that falls back to plain text, nor one that skips verification.
fn needs_tls(hosts: &[Host], sslmode: Option<String>, has_certificates: bool) -> Result<bool> {
    match sslmode.as_deref() {
        Some("disable") => Ok(false),
        Some("require" | "verify-ca" | "verify-full") => Ok(!hosts.iter().all(Host::is_socket)),
        None | Some("allow" | "prefer") => Ok(has_certificates || !hosts.iter().all(Host::is_local)),
        Some(_) => Err(malformed("`sslmode` must be verify-full or disable")),
    }
}

/// The driver reads all that is left, and refuses what it does not know.
fn driver_config(mut given: Parameters, encrypted: bool) -> Result<Config> {
    WITHOUT_EFFECT.iter().for_each(|name| _ = given.take(name));
    for (name, met) in MET {
        if given.take(name).is_some_and(|value| !met.contains(&&*value)) {
            return Err(malformed(&format!("`{name}` is supported only as {}", met.join(" or "))));
        }
    }
    let fallback = given.take("fallback_application_name");
    let name = fallback.as_deref().unwrap_or("tool-ledger");
    for (parameter, default) in [("application_name", name), ("keepalives_idle", "15"), ("keepalives_interval", "5")] {
        let value = given.take(parameter);
        given.set_default(parameter, value.as_deref().unwrap_or(default));
    }
    // Zero means the system's default.
    if let Some(count) = given.take("keepalives_count").filter(|count| count != "0") {
        given.set_default("keepalives_retries", &count);
    }
    let password = given.password.take();
    let mut config: Config = given.into_keywords()?.parse().map_err(|cause| malformed(&errors::causes(&cause)))?;
    if let Some(password) = password {
        config.password(password);
    }
    config.ssl_mode(if encrypted { SslMode::Require } else { SslMode::Disable });
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_encrypted(url: &str) -> bool {
        let mut given = Parameters::parse(url).unwrap();
        needs_tls(&hosts(&mut given).unwrap(), given.take("sslmode"), given.take("sslrootcert").is_some()).unwrap()
    }

    fn plain(rest: &str) -> Address {
        with_variables(&format!("{rest}&sslmode=disable"), &[]).unwrap()
    }

    fn with_variables(rest: &str, variables: &[(&str, &str)]) -> Result<Address> {
        let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        Address::parse(&format!("postgres://{rest}"), &Environment { variables, password: None })
    }

    fn place(address: &Address) -> String {
        let hosts: Vec<_> = address.hosts.iter().map(|host| format!("{}:{}", host.name, host.port)).collect();
        let [user, database] = [address.config.get_user(), address.config.get_dbname()].map(Option::unwrap_or_default);
        format!("{user}@{}/{database}", hosts.join(","))
    }

    #[test]
    fn only_this_machine_is_spoken_to_in_plain_text() {
        for rest in [
            "localhost/db",
            "127.0.0.1:5433/db",
            "[::1]/db",
            "%2Frun/db",
            "/db?host=/run",
            "db.example/db?host=/run&sslmode=require",
        ] {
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
            "localhost/db?ssl=true",
            "localhost/db?sslrootcert=ca.pem",
        ] {
            assert!(is_encrypted(&format!("postgres://me@{rest}")), "{rest}");
        }
        assert!(!is_encrypted("postgres://db.example/db?sslmode=disable"));
    }

    #[test]
    fn a_parameter_replaces_what_came_before_it() {
        for (rest, servers) in [
            ("a:1/db?host=b", "b:1"),
            ("a:1/db?port=2", "a:2"),
            ("a/db?host=b&host=c,d&port=3", "c:3 d:3"),
            ("a:1,[::1],c:3/db?", "a:1 ::1:5432 c:3"),
            ("a,b/db?port=7", "a:7 b:7"),
            ("a:1/db?host=", "/tmp:1 /var/run/postgresql:1"),
            ("/db?hostaddr=192.0.2.1", "192.0.2.1:5432"),
        ] {
            let found: Vec<_> = plain(rest).hosts.iter().map(|host| format!("{}:{}", host.name, host.port)).collect();
            assert_eq!(found.join(" "), servers, "{rest}");
        }
        let config = plain("me:old@a/db?user=you&password=p%40ss&dbname=it's%20%5C&options=-c%20a%3Db").config;
        assert_eq!((config.get_user(), config.get_password()), (Some("you"), Some(&b"p@ss"[..])));
        assert_eq!((config.get_dbname(), config.get_options()), (Some(r"it's \"), Some("-c a=b")));
    }

    #[test]
    fn the_variables_give_only_what_the_address_leaves_out() {
        let variables =
            [("PGHOST", "v"), ("PGPORT", "7"), ("PGUSER", "env"), ("PGDATABASE", "app"), ("PGSSLMODE", "disable")];
        for (rest, expected) in [
            ("", "env@v:7/app"),
            ("/db", "env@v:7/db"),
            ("me@a", "me@a:7/app"),
            (":1/db", "env@v:1/db"),
            ("me@a:1/db", "me@a:1/db"),
            // In libpq too, a list of hosts has a list of ports.
            ("a,b/db", "env@a:5432,b:5432/db"),
            ("a/db?port=&user=", "@a:5432/db"),
        ] {
            assert_eq!(place(&with_variables(rest, &variables).unwrap()), expected, "{rest}");
        }
        let local = with_variables("localhost/db", &[("PGSSLROOTCERT", "for-another-server.pem")]).unwrap();
        assert_eq!(local.config.get_ssl_mode(), SslMode::Disable);
    }

    #[test]
    fn variables_for_another_database_do_not_move_a_ledger_whose_server_is_named() {
        let variables = [("PGHOSTADDR", "127.0.0.9"), ("PGOPTIONS", "-c search_path=app"), ("PGSERVICE", "absent")];
        let named = with_variables("localhost:1/db", &variables).unwrap();
        assert_eq!((named.hosts[0].ip, named.config.get_options()), (None, None));
        let unnamed = with_variables("/db", &variables[..2]).unwrap();
        assert!(unnamed.hosts[0].ip.is_some() && unnamed.config.get_options().is_some());
    }

    #[test]
    fn a_service_comes_between_the_address_and_the_variables() {
        let home = tempfile::tempdir().unwrap();
        let own = "[other]\nhost=no\n[books]\n# ours\n host=/s\nhost=/later\nport=2\npassword=a=b\n[last]\nuser=no";
        std::fs::write(home.path().join(".pg_service.conf"), own).unwrap();
        std::fs::write(home.path().join("pg_service.conf"), "[books]\nuser=no\n[shared]\nhost=/all\n[bad]\nx").unwrap();
        let folder = home.path().to_str().unwrap();
        let variables =
            [("HOME", folder), ("PGSYSCONFDIR", folder), ("PGSERVICE", "books"), ("PGHOST", "/v"), ("PGUSER", "env")];
        let found = |rest| with_variables(rest, &variables).map(|it| place(&it)).map_err(|error| error.message);
        assert_eq!(found("/db").unwrap(), "env@/s:2/db");
        assert_eq!(found(":1/db").unwrap(), "env@/s:1/db");
        assert_eq!(found("/db?service=shared").unwrap(), "env@/all:5432/db");
        assert_eq!(found("/db?service=").unwrap(), "env@/v:5432/db");
        assert!(found("/db?service=book").unwrap_err().contains("`book` is not defined"));
        assert!(found("/db?service=bad").unwrap_err().contains("bad line"));
        assert_eq!(with_variables("", &variables).unwrap().config.get_password(), Some(&b"a=b"[..]));
    }

    #[test]
    fn a_variable_that_cannot_be_met_is_named_and_an_empty_parameter_overrides_it() {
        for (variable, value, parameter) in [("PGPORT", "x", "port"), ("PGREQUIREAUTH", "gss", "require_auth")] {
            let error = with_variables("localhost/db", &[(variable, value)]).err().unwrap().message;
            assert!(error.contains(variable) && error.contains(parameter), "{error}");
            assert!(with_variables(&format!("localhost/db?{parameter}="), &[(variable, value)]).is_ok());
        }
    }

    #[test]
    fn each_keepalive_has_a_default_of_its_own() {
        let keepalives = |query: &str| {
            let config = plain(&format!("a/db?{query}")).config;
            let interval = config.get_keepalives_interval().unwrap();
            (config.get_keepalives_idle().as_secs(), interval.as_secs(), config.get_keepalives_retries())
        };
        assert_eq!(keepalives("keepalives_idle=99"), (99, 5, None));
        assert_eq!(keepalives("keepalives_interval=9&keepalives_count=3"), (15, 9, Some(3)));
    }

    #[test]
    fn the_parameters_that_managed_services_add_are_accepted() {
        plain("a/db?gssencmode=disable&client_encoding=utf8&channel_binding=require&target_session_attrs=primary");
        plain("a/db?sslsni=1&sslcompression=0&ssl_min_protocol_version=TLSv1.2&options=endpoint%3Dep-1");
        assert!(plain("a/db?pgbouncer=true&supa=base-pooler.x").is_pooled);
    }

    #[test]
    fn a_malformed_address_is_refused_without_its_password() {
        for rest in [
            "me:x@hunter2@localhost/db",
            "me:x/hunter2@localhost/db",
            "localhost/db?password=x@hunter2",
            "localhost/db?password=x&hunter2",
            "me:hunter2/db",
            "me:hunter2@localhost:port/db",
            "me:hunter2@[::1/db",
            "me:hunter2@a:1,b:2/db?host=c",
            "me:hunter2@a,b/db?hostaddr=127.0.0.1",
            "me:hunter2@localhost/db?sslmode=maybe",
            "me:hunter2@localhost/db?gssencmode=require",
            "me:hunter2@localhost/db?pool_size=0",
            "me:hunter2@localhost/db?pgbouncer=maybe",
            "me:hunter2@localhost/db?unheard=of",
            "me:hunter2@localhost/db?a%3D1%20host=b",
        ] {
            let message = with_variables(rest, &[]).err().expect(rest).to_string();
            assert!(message.contains("malformed") && !message.contains("hunter2"), "{message}");
        }
    }
}
