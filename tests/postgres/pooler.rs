//! Behind a real PgBouncer.

use serde_json::json;

use crate::nodes::{clients, nodes, under_load};
use crate::server::{Database, Server, send};
use crate::support::merged;

/// What a session of the server has been left with.
const LEFT_BEHIND: &str =
    "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
    UNION ALL SELECT statement FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()";

#[test]
#[ignore = "needs PostgreSQL"]
fn transaction_mode_serves_jobs_and_waiters_and_is_left_nothing() {
    let (pgbouncer, direct) = (Server::pgbouncer("transaction"), Database::new());
    direct.sql(&format!("ALTER DATABASE {} SET synchronous_commit = off", direct.name));
    let pooled = pgbouncer.way_to(&direct);
    pooled.space().ledger(&["run", "first", "--", "true"]).exits(0);
    direct.sql(
        "CREATE TABLE modes (mode text DEFAULT current_setting('synchronous_commit'));
                CREATE RULE noted AS ON INSERT TO events DO ALSO INSERT INTO modes DEFAULT VALUES",
    );

    let nodes = nodes(&pooled);
    under_load(&pooled, clients(&nodes), |let_all_advance| let_all_advance());
    let [deciding, waiting] = &nodes;
    let guarded = merged(send(1), json!({ "rules": [{ "tool": "send", "approval": true }] }));
    let begin = deciding.in_new_run(&deciding.operator, json!({ "job": "guarded" }), guarded);
    let key = json!({ "idempotency_key": deciding.ask("call.begin", begin)["idempotency_key"] });
    let wait = waiting.begin_post(&waiting.operator, "call.wait", merged(key.clone(), json!({ "wait_ms": 60_000 })));
    std::thread::sleep(std::time::Duration::from_millis(300));
    deciding.ask("call.resolve", merged(key, json!({ "action": "approve", "reason": "fine" })));
    assert_eq!(wait.answer().ok()["decided"], true);
    pooled.space().ledger(&["prune", "--job", "first", "--older-than", "0s"]).exits(0);

    assert_eq!(direct.sql("SELECT DISTINCT mode FROM modes"), "on");
    drop(nodes);
    // A command leaves at once after its last commit, and must leave no answer under way.
    pooled.space().sh("for job in $(seq 10); do ledger run short-$job -- true || exit; done").exits(0);
    assert!(!pgbouncer.read("log").contains("not linked"));
    // It hands out its sessions in turn, so this visits each.
    (0..8).for_each(|_| assert_eq!(pooled.sql(LEFT_BEHIND), ""));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn session_mode_works_and_statement_mode_is_refused_by_name() {
    let (database, sessions) = (Database::new(), Server::pgbouncer("session"));
    sessions.way_to(&database).space().start(json!({})).succeed(&send(1), 1);
    let statements = Server::pgbouncer("statement");
    let space = statements.way_to(&database).space();
    space.ledger(&["run", "job", "--", "touch", "ran"]).exits(2).says("statement pooling mode");
    assert!(!space.path("ran").exists());
}
