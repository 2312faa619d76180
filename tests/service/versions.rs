//! A client and a ledger of different releases.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::rig::{Service, client_of};
use crate::support::Space;

#[test]
fn a_client_learns_the_version_and_a_newer_one_is_refused_by_name() {
    let service = Service::start(&[]);
    let (local, remote) = (Space::sqlite(), service.client(&service.token("agent", "agent")));
    assert_eq!(service.ask("ledger.hello", json!({}))["protocol"], 2);
    for space in [&local, &remote] {
        let mut rpc = space.rpc();
        let versions = rpc.ask("ledger.hello", json!({ "protocol": 2 })).unwrap();
        assert_eq!(versions, json!({ "encrypted": false, "protocol": 2, "release": env!("CARGO_PKG_VERSION") }));
        rpc.ask("run.start", json!({ "job": "older", "protocol": 1 })).unwrap();
        for method in ["run.start", "run.unheard_of"] {
            let refusal = rpc.ask(method, json!({ "job": "newer", "unheard_of": true, "protocol": 3 }));
            assert_eq!(refusal.unwrap_err(), "protocol_mismatch");
        }
        assert_eq!(rpc.ask("ledger.hello", json!({ "protocol": "2" })).unwrap_err(), "invalid_params");
    }
    let refused = service.post(&service.token("agent", "newer"), "run.start", json!({ "job": "newer", "protocol": 3 }));
    let problem = refused.refused(400, "protocol_mismatch");
    assert_eq!(problem["message"], "the client needs protocol 3, but this ledger speaks 2");
}

#[test]
fn a_service_of_the_first_release_is_named_as_too_old() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let first_release = std::thread::spawn(move || {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let params: Value = serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
        // In that release's words.
        let message = "bad params for job.list: unknown field `protocol`, expected one of `status`, `limit`, `cursor`";
        let body = json!({ "code": "invalid_params", "message": message }).to_string();
        write!(stream.get_mut(), "HTTP/1.1 400 Bad Request\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        params
    });
    client_of(&url, "token").ledger(&["status"]).exits(1).says(&format!("the service at {url} speaks 1"));
    assert_eq!(first_release.join().unwrap()["protocol"], 2);
}
