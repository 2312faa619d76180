//! `ledger schema`: JSON Schemas, generated from the types.

use ledger_core::model::EventView;
use ledger_core::render::packet::Packet;
use ledger_core::render::summary::Completion;
use ledger_engine::ops::bundle::Record;
use schemars::generate::SchemaSettings;

use ledger_console::out;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    /// resume_packet_<run_id>.json
    Packet,
    /// job_completion_<run_id>.json
    Summary,
    /// One event of `ledger events --format json`
    Event,
    /// One line of a bundle
    Bundle,
}

pub fn print(name: Name) -> u8 {
    let generator = SchemaSettings::default().for_serialize().into_generator();
    let schema = match name {
        Name::Packet => generator.into_root_schema_for::<Packet>(),
        Name::Summary => generator.into_root_schema_for::<Completion>(),
        Name::Event => generator.into_root_schema_for::<EventView>(),
        Name::Bundle => generator.into_root_schema_for::<Record>(),
    };
    out::line(serde_json::to_string_pretty(&schema).expect("a schema is JSON"));
    0
}
