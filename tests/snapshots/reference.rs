//! Help and the OpenAPI document.

use serde_json::Value;

use crate::service::Service;
use crate::support::Space;
use crate::transcript::Transcript;

/// The names under `Commands:`.
fn subcommands(help: &str) -> Vec<&str> {
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).collect()
}

fn assert_help(space: &Space, command: &[&str]) -> usize {
    let help = space.ledger(&[command, &["--help"]].concat()).exits(0).stdout;
    let mut transcript = Transcript::default();
    transcript.add(&[&["ledger"], command, &["--help"]].concat().join(" "), &help);
    transcript.assert_exact(&[&["help"], command].concat().join("-"));
    1 + subcommands(&help).into_iter().map(|name| assert_help(space, &[command, &[name]].concat())).sum::<usize>()
}

#[test]
fn every_commands_help() {
    let mut space = Space::sqlite();
    space.env.push(("COLUMNS".into(), "100".into()));
    assert!(assert_help(&space, &[]) > 25);
}

#[test]
fn openapi() {
    let document: Value = serde_json::from_str(&Service::start(&[]).send("GET /openapi.json", &[], "").body).unwrap();
    let mut transcript = Transcript::default();
    transcript.add("GET /openapi.json", format!("{document:#}"));
    transcript.assert_exact("openapi");
}
