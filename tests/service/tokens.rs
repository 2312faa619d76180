use serde_json::json;

use crate::rig::Service;
use crate::support::Space;

#[test]
fn every_operation_needs_a_token() {
    let service = Service::start(&[]);
    let document = service.send("GET /openapi.json", &[], "").ok();
    let paths: Vec<&String> =
        document["paths"].as_object().unwrap().keys().filter(|path| *path != "/healthz").collect();
    assert!(paths.len() > 30);
    for path in paths {
        let line = format!("{} {path}", if path == "/metrics" { "GET" } else { "POST" });
        service.send(&line, &[], "{}").refused(401, "unauthorized");
        let guessed = service.send(&line, &["Authorization: Bearer ldg_guess"], "{}");
        guessed.refused(401, "unauthorized");
        assert_eq!(guessed.header("www-authenticate"), "Bearer");
    }
    assert_eq!(service.send("GET /healthz", &[], "").ok()["status"], "ok");
}

#[test]
fn only_the_hash_is_stored() {
    let service = Service::start(&[]);
    service.ask("run.start", json!({ "job": "j" }));
    service.space.sh("grep -rq first-start .ledger").exits(0);
    service.space.sh(&format!("grep -rq {} .ledger err", &service.operator[4..])).exits(1);
    let listed = service.space.ledger(&["token", "list"]).exits(0).says("ana");
    assert!(!listed.stdout.contains(&service.operator));
}

#[test]
fn a_revoked_token_is_refused_as_soon_as_the_command_returns() {
    let service = Service::start(&[]);
    let (by_name, by_value) = (service.token("agent", "one"), service.token("agent", "two"));
    for (token, word) in [(&by_name, "one"), (&by_value, &by_value)] {
        service.post(token, "job.list", "").ok();
        service.space.ledger(&["token", "revoke", word]).exits(0);
        assert_eq!(service.post(token, "job.list", "").refused(401, "unauthorized")["message"], "the token is revoked");
    }
    service.ask("job.list", json!({}));
    service.space.ledger(&["token", "list"]).says("revoked");
    service.space.ledger(&["token", "create", "--role", "agent", "--name", "one"]).exits(1).says("already_exists");
}

#[test]
fn bad_token_commands_name_the_cause() {
    let space = Space::sqlite();
    space.ledger(&["token", "create", "--role", "admin"]).exits(2).says("operator");
    for name in ["", "a\nb", "first-start"] {
        space.ledger(&["token", "create", "--role", "agent", "--name", name]).exits(2).says("name");
    }
    let made = space.json(&["token", "create", "--role", "auditor"]);
    assert_eq!(space.json(&["token", "list"])["tokens"][0]["name"], made["name"]);
    space.ledger(&["token", "revoke", "nobody"]).exits(1).says("no token nobody");
    space.ledger(&["--db", "http://127.0.0.1:1", "token", "list"]).exits(2).says("the database itself");
}
