//! The command line and `ledger rpc`, with a service as their ledger.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::rig::{Service, client_of};
use crate::support::{Space, actions, until};

/// Passes every request on, and hangs up in place of every other answer. Counts the answers.
fn lossy_proxy(service: &Service) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (address, answers) = (service.address.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&answers);
    std::thread::spawn(move || {
        for near in listener.incoming() {
            let (near, far) = (Arc::new(near.unwrap()), Arc::new(TcpStream::connect(&address).unwrap()));
            let (from, to, answers) = (Arc::clone(&near), Arc::clone(&far), Arc::clone(&answers));
            std::thread::spawn(move || std::io::copy(&mut &*from, &mut &*to));
            std::thread::spawn(move || {
                let mut piece = vec![0; 1 << 20];
                while let Ok(read @ 1..) = (&*far).read(&mut piece) {
                    let lost = piece.starts_with(b"HTTP/1.1") && answers.fetch_add(1, Ordering::SeqCst) % 2 == 0;
                    if lost || (&*near).write_all(&piece[..read]).is_err() {
                        break;
                    }
                }
                near.shutdown(Shutdown::Both)
            });
        }
    });
    (url, counted)
}

#[test]
fn a_lost_answer_repeats_nothing() {
    let service = Service::start(&[]);
    let (url, answers) = lossy_proxy(&service);
    let client = client_of(&url, &service.token("agent", "bot"));
    client.write("job.sh", "for step in a a b; do ledger exec -- sh -c \"echo $step >> done\"; done");
    client.ledger(&["run", &client.job, "--", "sh", "-e", "job.sh"]).exits(0);
    assert_eq!(client.read("done"), "a\na\nb\n");
    assert_eq!(client.calls(None).len(), 3);
    assert_eq!(service.ask("job.get", json!({ "job": client.job }))["runs"].as_array().unwrap().len(), 1);
    assert!(answers.load(Ordering::SeqCst) > 16);
}

#[test]
fn pipelined_requests_travel_in_batches_and_survive_lost_answers() {
    let service = Service::start(&[]);
    let client = client_of(&lossy_proxy(&service).0, &service.operator);
    let mut harness = client.start(json!({ "lease_s": 3600 }));
    let params = json!({ "run_id": harness.run_id(), "tool": "send", "args": {} });
    let line = |id| format!("{}\n", json!({ "jsonrpc": "2.0", "id": id, "method": "call.begin", "params": params }));
    harness.write((0..20).map(line).collect::<String>().as_bytes());
    for id in 0..20 {
        let answer: Value = serde_json::from_str(&harness.read_line()).unwrap();
        assert_eq!((&answer["id"], &answer["result"]["verdict"]), (&json!(id), &json!("execute")));
    }
    assert_eq!(client.calls(None).len(), 20);
    assert!(service.metric(r#"ledger_requests_total{method="batch",code="ok"}"#) >= 2.0);
}

#[test]
fn jobs_carry_on_through_kills_of_the_service() {
    let mut service = Service::start(&[]);
    let clients = [service.client(&service.operator), service.client(&service.operator)];
    let script = "n=0; until [ -e stop ]; do n=$((n + 1)); ledger exec -- sh -c \"echo $n >> done\"; done";
    let runs = clients.each_ref().map(|client| client.background(&["run", &client.job, "--", "sh", "-ec", script]));
    let steps = |client: &Space| client.read("done").lines().count();
    for _ in 0..3 {
        let before = clients.each_ref().map(steps);
        until("progress", || clients.iter().zip(before).all(|(client, before)| steps(client) > before + 1));
        service.process.kill();
        service.relaunch();
    }
    for (client, mut run) in clients.iter().zip(runs) {
        client.write("stop", "");
        assert_eq!(run.wait(), 0);
        assert_eq!(client.read("done"), (1..=steps(client)).map(|n| format!("{n}\n")).collect::<String>());
        assert_eq!(client.calls(Some("succeeded")).len(), steps(client));
    }
    clients[0].ledger(&["verify"]).exits(0);
}

#[test]
fn a_client_renews_its_lease_while_a_tool_runs() {
    let service = Service::start(&[]);
    let client = service.client(&service.operator);
    let mut harness = client.start(json!({ "lease_s": 6 }));
    harness.execute(&json!({ "tool": "slow", "args": {} }));
    let renewals = || service.metric(r#"ledger_requests_total{method="run.update",code="ok"}"#);
    until("the first lease to be over", || renewals() >= 4.0);
    service.post(&service.operator, "run.start", json!({ "job": client.job })).refused(409, "run_live");
}

#[test]
fn a_dead_owner_on_this_host_is_recognised_before_its_lease_ends() {
    let service = Service::start(&[]);
    let client = service.client(&service.token("agent", "bot"));
    let mut first = client.start(json!({ "lease_s": 3600 }));
    first.execute(&json!({ "tool": "send", "args": {} }));
    assert_eq!(client.refusal(json!({})), "run_live");
    first.crash();
    service.post(&service.operator, "run.start", json!({ "job": client.job })).refused(409, "run_live");
    assert_eq!(actions(&client.start(json!({})).started), ["send:hold"]);
}

#[test]
fn an_operator_moves_copies_and_prunes_through_the_service() {
    let (one, other) = (Service::start(&[]), Service::start(&[]));
    let (from, to) = (one.client(&one.operator), other.client(&other.operator));
    let job = "büro 1&2";
    let print = "ledger exec -- head -c 2500000 /dev/urandom > /dev/null";
    from.ledger(&["run", job, "--", "sh", "-c", print]).exits(0);
    let head = from.json(&["verify"])["jobs"][0]["head"].as_str().unwrap().to_owned();
    from.ledger(&["export", job, "-o", "bundle"]).exits(0).says(&head);
    from.ledger(&["export", "none", "-o", "nothing"]).exits(1).says("not_found");
    let import = ["import", from.path("bundle").to_str().unwrap()].map(str::to_owned);
    let import = import.each_ref().map(String::as_str);
    other.client(&other.token("agent", "bot")).ledger(&import).exits(1).says("forbidden");
    to.ledger(&import).exits(0);
    to.ledger(&import).exits(1).says("already_exists");
    to.ledger(&["verify", "--head", &head]).exits(0);
    from.ledger(&["backup", "copy.db"]).exits(0);
    from.ledger(&["--db", "copy.db", "verify", "--head", &head]).exits(0);
    assert!(from.json(&["prune", "--older-than", "0s"])["bytes"].as_u64().unwrap() >= 2_500_000);
}

#[test]
fn a_client_names_what_is_wrong_with_its_settings() {
    let mut service = Service::start(&[]);
    service.client("").ledger(&["status"]).exits(1).says("LEDGER_TOKEN is not set");
    service.client("ldg_wrong").ledger(&["run", "j", "--", "touch", "ran"]).exits(1).says("unauthorized");
    let mut client = service.client(&service.operator);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    client.env.push(("ALL_PROXY".into(), format!("http://{}", proxy.local_addr().unwrap())));
    client.ledger(&["status"]).exits(0);
    service.process.kill();
    client.ledger(&["status"]).exits(1).says("no answer from the service");
}

#[test]
#[ignore = "needs openssl and python3"]
fn https_is_verified() {
    let service = Service::start(&["--behind-tls-proxy"]);
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    service.space.sh(&format!("{request} -subj /CN=ca -keyout ca.key -out ca.pem")).exits(0);
    service.space.sh(&format!("{request} -subj /CN=proxy -keyout key.pem -out cert.pem {leaf}")).exits(0);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/service/tls_proxy.py");
    let mut proxy =
        service.space.spawn(service.space.program("python3", &[script, &service.address]).stdout(Stdio::piped()));
    let port = BufReader::new(proxy.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let mut client = client_of(&format!("https://localhost:{port}"), &service.operator);
    client.ledger(&["status"]).exits(1).says("this machine trusts");
    client.env.push(("SSL_CERT_FILE".into(), service.space.path("ca.pem").display().to_string()));
    client.ledger(&["run", "j", "--", "ledger", "exec", "--", "echo", "over tls"]).exits(0).says("over tls");
    client.ledger(&["--db", &format!("https://127.0.0.1:{port}"), "status"]).exits(1).says("not valid for name");
}
