//! Which server an address leads to, and a server that admits few connections.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::nodes::node;
use crate::server::{Database, Server, send, space_at};
use crate::support::{Done, merged, until};

/// A server whose socket takes connections that nobody answers, until this is dropped.
struct Frozen(Pid);

impl Frozen {
    fn new(server: &Server) -> Self {
        let pid = Pid::from_raw(server.read("data/postmaster.pid").lines().next().unwrap().parse().unwrap()).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        Self(pid)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::CONT);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_address_leads_to_the_server_that_psql_shows_even_past_a_frozen_one() {
    let (other, database) = (Server::create(&[]), Database::new());
    other.sql(&format!("CREATE DATABASE {}", database.name));
    let (folder, port) = (database.sql("SHOW unix_socket_directories"), database.sql("SHOW port"));
    let misleading = other.way_to(&database).url;
    let records_where_psql_looks = |url: String| {
        let space = space_at(&url);
        space.start(json!({})).end("succeeded").unwrap();
        let sql = format!("SELECT current_setting('port') FROM job_headers WHERE job = '{}'", space.job);
        assert_eq!(Database { url, tcp_url: String::new(), name: String::new() }.sql(&sql), port);
    };
    records_where_psql_looks(format!("{misleading}?host={folder}&port={port}&sslmode=require"));
    records_where_psql_looks(format!(
        "{}?gssencmode=disable&client_encoding=LATIN1&keepalives_count=3",
        database.tcp_url
    ));

    let _frozen = Frozen::new(&other);
    let both = format!("{misleading}?host=127.0.0.1,{folder}&port={},{port}&connect_timeout=2", other.read("port"));
    records_where_psql_looks(both.clone());

    // A process that has met the frozen server does not wait for it again.
    let space = space_at(&both);
    let mut harness = space.start(json!({}));
    database.cut_connections();
    let began = Instant::now();
    harness.ask("job.list", json!({})).unwrap();
    assert!(began.elapsed() < Duration::from_secs(2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn variables_and_files_complete_an_address_as_they_do_for_psql() {
    let database = Database::new();
    let (folder, port) = (database.sql("SHOW unix_socket_directories"), database.sql("SHOW port"));
    let password = database.tcp_url.split([':', '@']).nth(2).unwrap();
    let name = &*database.name;
    database.sql("CREATE SCHEMA books");
    for (url, variables) in [
        ("postgres://", vec![("PGHOST", &*folder), ("PGPORT", &port), ("PGUSER", "ledger"), ("PGDATABASE", name)]),
        (&format!("postgres://ledger@127.0.0.1/{name}"), vec![("PGPORT", &port), ("PGPASSFILE", "passwords")]),
        ("postgres://", vec![("PGSERVICE", "books"), ("PGSERVICEFILE", "services"), ("PGPORT", "1")]),
        (&database.url, vec![("PGPORT", "1"), ("PGDATABASE", "postgres")]),
        (
            &format!("postgres://ledger@/{name}"),
            vec![("PGHOST", &folder), ("PGPORT", &port), ("PGOPTIONS", "-c search_path=books")],
        ),
    ] {
        let mut space = space_at(url);
        space.env.extend(variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        space.write("services", format!("[books]\nhost={folder}\nport={port}\nuser=ledger\ndbname={name}\n"));
        space.write("passwords", format!("*:1:*:*:wrong\n127.0.0.1:{port}:{name}:ledger:{password}\n"));
        std::fs::set_permissions(space.path("passwords"), PermissionsExt::from_mode(0o600)).unwrap();
        // What the script sets for a database of its own does not move its ledger.
        space.write("job.sh", "export PGPORT=1 PGOPTIONS=-csearch_path=none PGSERVICE=app; ledger exec -- touch done");
        space.ledger(&["run", &space.job, "--", "sh", "job.sh"]).exits(0);
        let sql = format!("SELECT status FROM job_headers WHERE job = '{}'", space.job);
        let shown = Done::of(&mut space.program("psql", &["-XAt", url, "-c", &sql])).exits(0).stdout;
        assert!(shown == "succeeded\n" && space.path("done").exists(), "{variables:?}: {shown}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn at_the_connection_limit_a_node_goes_on_with_the_connections_that_it_has() {
    let database = Database::new();
    let user = &database.name;
    database.sql(&format!("CREATE ROLE {user} LOGIN SUPERUSER"));
    let node = node(&database, &format!("?user={user}"));
    // Connection limits bind no superuser.
    database.sql(&format!(
        "GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}; ALTER ROLE {user} NOSUPERUSER CONNECTION LIMIT 3"
    ));
    let start = |job: usize| json!({ "job": job.to_string(), "takeover": true, "lease_s": 600 });
    (0..12).for_each(|job| _ = node.ask("run.start", start(job)));

    // Twelve writes want a connection each, and none can give its own back.
    let held = database.hold("SELECT FROM job_headers FOR UPDATE");
    let pending: Vec<_> = (0..12).map(|job| node.begin_post(&node.operator, "run.start", start(job))).collect();
    until("the limit to be reached", || node.space.read("err").contains("too many connections"));
    held.release();
    let statuses: Vec<_> = pending.into_iter().map(|pending| pending.answer().status).collect();
    assert!(statuses.contains(&200) && statuses.contains(&503), "{statuses:?}");

    // Every kind of work is served again, also when more of it comes than there are connections.
    let at_once = |method: &str, params: &dyn Fn(usize) -> Value| {
        let pending: Vec<_> = (0..12).map(|job| node.begin_post(&node.operator, method, params(job))).collect();
        pending.into_iter().map(|pending| pending.answer().ok()).collect::<Vec<_>>()
    };
    for number in 0..3 {
        let runs = at_once("run.start", &start);
        at_once("job.get", &|job| json!({ "job": job.to_string() }));
        let read = json!({ "effect": "read" });
        let begin = |job: usize| merged(merged(send(number), read.clone()), json!({ "run_id": runs[job]["run_id"] }));
        assert!(at_once("call.begin", &begin).iter().all(|begun| begun["verdict"] == "execute"));
    }
}
