//! Verified TLS, against a real server with certificates from openssl.

use serde_json::json;

use crate::server::{Database, Server, send, space_at};
use crate::support::Space;

const CERTIFICATES: &str = "set -e
make() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $name.key -out $name.pem \"$@\"; }
leaf='-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE'
make authority -subj /CN=authority
make stranger -subj /CN=stranger
make signed -subj /CN=signed -addext subjectAltName=IP:127.0.0.1 $leaf
make client -subj /CN=ledger $leaf
make own -subj /CN=own -addext subjectAltName=IP:127.0.0.1
{ printf '\\357\\273\\277'; sed 's/$/\\r/' authority.pem; } > 'saved on windows.pem'";

/// A server that shows that certificate and takes TCP connections by that line of pg_hba.conf.
fn serving(certificate: &str, method: &str) -> (Server, Database, Space) {
    let server = Server::create(&[]);
    let (database, space) = (server.database(), Space::sqlite());
    space.sh(CERTIFICATES).exits(0);
    server.stop("fast");
    let data = server.path("data").display().to_string();
    let setup = format!(
        "set -e; cp {certificate}.pem {data}/server.crt; cp {certificate}.key {data}/server.key; cp authority.pem {data}
         cd {data}; chmod 600 server.key; chown --reference . server.* authority.pem
         printf \"ssl=on\\nssl_ca_file='authority.pem'\\n\" >> postgresql.conf
         printf 'local all all trust\\nhostssl all all 127.0.0.1/32 {method}\\n' > pg_hba.conf"
    );
    space.sh(&setup).exits(0);
    server.start();
    (server, database, space)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_authority_and_the_name_are_both_checked() {
    for (certificate, trusted) in [("signed", "saved%20on%20windows.pem"), ("own", "own.pem")] {
        let (_server, database, space) = serving(certificate, "scram-sha-256");
        let status = |url: &str, query: &str| space.ledger(&["--db", &format!("{url}?{query}"), "status"]);
        let (url, misnamed) = (&database.tcp_url, database.tcp_url.replace("127.0.0.1", "localhost"));
        status(url, &format!("sslmode=verify-full&sslrootcert={trusted}")).exits(0);
        status(url, &format!("sslrootcert={trusted}&channel_binding=require")).exits(0);
        status(url, "sslmode=require&sslrootcert=stranger.pem").exits(1).says("could not be verified");
        status(&misnamed, &format!("sslrootcert={trusted}")).exits(1).says("not valid for name");
        status(url, "sslmode=require").exits(1).says("sslrootcert");
        status(url, "sslrootcert=absent.pem").exits(1).says("absent.pem");
        status(url, "sslrootcert=own.key").exits(2).says("PEM");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_client_certificate_logs_in() {
    let (_server, database, files) = serving("signed", "cert");
    let path = |name| files.path(name).display().to_string();
    let url = format!("{}?sslrootcert={}", database.tcp_url, path("authority.pem"));
    assert_eq!(space_at(&url).refusal(json!({})), "unauthorized");
    let space = space_at(&format!("{url}&sslcert={}&sslkey={}", path("client.pem"), path("client.key")));
    space.start(json!({})).succeed(&send(1), "x".repeat(3_000_000));
    space.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_without_tls_is_not_spoken_to_in_plain_text() {
    let (database, space) = (Database::new(), Space::sqlite());
    space.sh(CERTIFICATES).exits(0);
    let url = format!("{}?sslmode=prefer&sslrootcert=authority.pem", database.tcp_url);
    space.ledger(&["--db", &url, "status"]).exits(1).says("does not support TLS");
}
