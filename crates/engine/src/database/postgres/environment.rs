//! What libpq takes from outside the address: a service's section of its file, then the `PG*` variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::parameters::{Parameters, malformed};
use crate::settings_file::read_settings_file;
use crate::store::json_text;
use ledger_core::limits::SETTINGS_FILE_BYTES;
use ledger_core::model::Digest;
use ledger_core::render::text::one_line;
use ledger_core::{Error, Result};

/// Those that demand what the ledger cannot do are here too, so that they are refused and not passed over.
const PARAMETERS: [(&str, &str); 26] = [
    ("PGAPPNAME", "application_name"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGDATABASE", "dbname"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGOPTIONS", "options"),
    ("PGPASSFILE", "passfile"),
    ("PGPORT", "port"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSERVICE", "service"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGUSER", "user"),
];
/// These could lead an address that names its server to another, empty ledger, where every write would run again.
const ONLY_WITHOUT_HOST: [&str; 3] = ["PGHOSTADDR", "PGOPTIONS", "PGSERVICE"];
const PLACES: [&str; 3] = ["HOME", "PGSERVICEFILE", "PGSYSCONFDIR"];
/// Debian's. libpq has its own compiled in.
const SYSTEM_FOLDER: &str = "/etc/postgresql-common";

/// The variables that bear on an address.
#[derive(Default)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    pub password: Option<Vec<u8>>,
}

impl Environment {
    /// This process's, unless `ledger run` has handed on its own for that address.
    pub fn of_process(url: &str) -> Self {
        let handed_on = std::env::var("LEDGER_PG_VARIABLES").ok().and_then(|text| serde_json::from_str(&text).ok());
        let variables = match handed_on {
            Some((address, variables)) if Digest::of(url).shortened() == address => variables,
            _ => {
                let names = PARAMETERS.map(|(variable, _)| variable).into_iter().chain(PLACES);
                let set = names.filter_map(|name| Some((name, std::env::var_os(name).filter(|it| !it.is_empty())?)));
                set.map(|(name, value)| (name.to_owned(), value.to_string_lossy().into_owned())).collect()
            }
        };
        Self { variables, password: std::env::var_os("PGPASSWORD").map(|password| password.into_encoded_bytes()) }
    }

    pub fn in_home(&self, name: &str) -> Option<PathBuf> {
        Some(Path::new(self.variables.get("HOME")?).join(name))
    }

    /// Adds what the address leaves out, and names where each addition came from.
    pub fn complete(&self, given: &mut Parameters) -> Result<Vec<String>> {
        let mut sources = Vec::new();
        let names_host = given.get("host").or(given.get("hostaddr")).is_some();
        let value_of = |name| self.variables.get(name).filter(|_| !(names_host && ONLY_WITHOUT_HOST.contains(&name)));
        if let Some(service) = value_of("PGSERVICE") {
            sources.extend(given.set_default("service", service).then(|| "$PGSERVICE".to_owned()));
        }
        if let Some(service) = given.get("service").map(str::to_owned) {
            sources.push(self.add_service(&service, given)?.display().to_string());
        }
        for (variable, name) in PARAMETERS {
            let is_added = value_of(variable).is_some_and(|value| given.set_default(name, value));
            sources.extend(is_added.then(|| format!("${variable}")));
        }
        given.take("service");
        given.password = given.password.take().or_else(|| self.password.clone()).filter(|it| !it.is_empty());
        Ok(sources)
    }

    /// Returns the file that defines it.
    fn add_service(&self, service: &str, given: &mut Parameters) -> Result<PathBuf> {
        let named = self.variables.get("PGSERVICEFILE").map(PathBuf::from);
        let own = named.or_else(|| self.in_home(".pg_service.conf").filter(|path| path.exists()));
        let system = Path::new(self.variables.get("PGSYSCONFDIR").map_or(SYSTEM_FOLDER, String::as_str));
        for path in own.into_iter().chain(Some(system.join("pg_service.conf")).filter(|path| path.exists())) {
            let text = read_settings_file(&path, SETTINGS_FILE_BYTES)?;
            let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            if !lines.any(|line| line.starts_with(&format!("[{service}]"))) {
                continue;
            }
            for line in lines.take_while(|line| !line.starts_with('[')) {
                match line.split_once('=').filter(|(name, _)| *name != "service") {
                    Some(("password", password)) => _ = given.password.get_or_insert_with(|| password.into()),
                    Some((name, value)) => _ = given.set_default(name, value),
                    None => return Err(malformed(&format!("its service in {} has a bad line", path.display()))),
                }
            }
            return Ok(path);
        }
        Err(Error::invalid(format!("the PostgreSQL service `{}` is not defined", one_line(service, 100)))
            .hint("name the file that defines it in $PGSERVICEFILE, or do without by adding ?service= to the address"))
    }
}

/// The value of `LEDGER_PG_VARIABLES`. A script may set `PGHOST` for a database of its own, and its ledger must stay.
pub fn variables_to_hand_on(url: &str) -> String {
    json_text(&(Digest::of(url).shortened(), Environment::of_process(url).variables))
}
