//! The options and value parsers that all commands share.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use ledger_core::model::{Time, TypedTime};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The ledger [default: $LEDGER_DB, else runtime_state.db in the nearest .ledger folder]
    #[arg(long, global = true, value_name = "FILE|URL")]
    pub db: Option<PathBuf>,
    /// The policy [default: $LEDGER_POLICY, else ledger.toml beside the .ledger folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Log each operation on stderr
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "table")]
    Text,
    Json,
}

/// Parses one of the ledger's own enums, and offers its words for completion.
pub fn word<T>() -> impl TypedValueParser<Value = T>
where
    T: strum::VariantNames + std::str::FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|word| word.parse::<T>())
}

/// An age, or a date or time in the local zone.
pub fn moment(text: &str) -> Result<Time, String> {
    typed_time(text).map(|time| time.start)
}

pub fn typed_time(text: &str) -> Result<TypedTime, String> {
    TypedTime::parse(text, ledger_engine::clock::now(), &jiff::tz::TimeZone::system())
}

pub fn label(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// The local zone, as a ledger on another machine can read it.
pub fn local_zone() -> String {
    let zone = jiff::tz::TimeZone::system();
    let name = jiff::fmt::temporal::DateTimePrinter::new().time_zone_to_string(&zone);
    name.unwrap_or_else(|_| jiff::Timestamp::now().to_zoned_datetime(zone).strftime("%:z").to_string())
}

pub fn json(text: &str) -> Result<ledger_core::Json, String> {
    ledger_core::Json::parse(text).map_err(|error| error.message)
}
