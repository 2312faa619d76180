//! `ledger mcp login`, with the test as the server, its authority and the browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::{Space, Spawned};
use crate::web::*;

struct Scene {
    space: Space,
    server: Web,
    authority: Web,
}

/// A member of a query or a form, still encoded.
fn field<'a>(form: &'a str, name: &str) -> &'a str {
    form.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

fn encoded(url: &str) -> String {
    url.replace(':', "%3A").replace('/', "%2F")
}

fn tokens(number: u32, lifetime_s: u32) -> Value {
    let (access, refresh) = (format!("opaque-one-{number}"), format!("opaque-two-{number}"));
    json!({ "access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": lifetime_s })
}

/// Returns the status line.
fn browse(page: &str, query: &str) -> String {
    let address =
        field(page, "redirect_uri").replace("http%3A%2F%2F", "").replace("%2Fcallback", "").replace("%3A", ":");
    let (mut browser, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    browser.write_all(format!("GET /callback?{query} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    browser.read_to_string(&mut answer).unwrap();
    answer.lines().next().unwrap().to_owned()
}

impl Scene {
    fn new() -> Self {
        let mut space = Space::sqlite();
        space
            .env
            .extend([("HOME".into(), space.path("home").display().to_string()), ("BROWSER".into(), "true".into())]);
        Self { space, server: Web::new(), authority: Web::new() }
    }

    /// Up to the server's metadata, which names that resource.
    fn start_login(&self, resource: &str) -> (Spawned, impl Iterator<Item = String> + use<>) {
        let mut command = self.space.command(&["mcp", "login", &self.server.url()]);
        let mut login = self.space.spawn(command.stderr(Stdio::piped()));
        let said = BufReader::new(login.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        let challenge =
            format!("www-authenticate: Bearer resource_metadata=\"{}/about\", scope=\"mail\"\r\n", self.server.origin);
        self.server.next("POST /mcp").respond(401, &challenge, &Value::Null);
        let about = json!({ "resource": resource, "authorization_servers": [self.authority.origin] });
        self.server.next("GET /about").respond(200, "", &about);
        (login, said)
    }

    fn describe_authority(&self, issuer: &str, method: &str) {
        let at = |path: &str| format!("{}/{path}", self.authority.origin);
        let metadata = json!({
            "issuer": issuer, "authorization_endpoint": at("authorize"), "token_endpoint": at("token"),
            "registration_endpoint": at("register"), "code_challenge_methods_supported": [method],
        });
        self.authority.next("GET /.well-known/oauth-authorization-server").respond(200, "", &metadata);
    }

    /// Returns the address that the browser is sent to as well.
    fn reach_browser(&self) -> (Spawned, impl Iterator<Item = String> + use<>, String) {
        let (login, mut said) = self.start_login(&self.server.url());
        self.describe_authority(&self.authority.origin, "S256");
        self.authority.next("POST /register").respond(201, "", &json!({ "client_id": "c1" }));
        let page = said.next().unwrap();
        (login, said, page)
    }

    fn log_in(&self, lifetime_s: u32) {
        let (mut login, _said, page) = self.reach_browser();
        let resource = encoded(&self.server.url());
        let asked = ["client_id", "scope", "resource", "code_challenge_method"].map(|name| field(&page, name));
        assert_eq!(asked, ["c1", "mail", &resource, "S256"]);
        assert!(browse(&page, "code=stale&state=other").contains("400"));
        assert!(browse(&page, &format!("code=k1&state={}", field(&page, "state"))).contains("200"));
        let exchange = self.authority.next("POST /token");
        assert_eq!([field(&exchange.body, "code"), field(&exchange.body, "resource")], ["k1", &resource]);
        assert!(field(&exchange.body, "code_verifier").len() >= 43);
        exchange.respond(200, "", &tokens(1, lifetime_s));
        assert_eq!(login.wait(), 0);
    }

    fn refresh(&self, number: u32) {
        let request = self.authority.next("POST /token");
        assert_eq!(field(&request.body, "refresh_token"), format!("opaque-two-{}", number - 1));
        request.respond(200, "", &tokens(number, 3600));
    }

    #[track_caller]
    fn call_with(&self, number: u32) -> Request {
        let call = self.server.expect("tools/call");
        assert_eq!(call.header("authorization"), format!("Bearer opaque-one-{number}"));
        call
    }
}

#[test]
fn a_running_proxy_takes_up_a_login_which_stays_private() {
    let scene = Scene::new();
    let Scene { space, server, .. } = &scene;
    let mut remote = Remote::stateless(space, server, &[]);
    remote.ask(1, params("send"));
    server.expect("tools/call").respond(401, "", &Value::Null);
    assert!(remote.error(1).ends_with(&format!("sign in: ledger mcp login {}", server.url())));
    scene.log_in(3600);
    remote.ask(2, params("send"));
    let challenge = "www-authenticate: Bearer error=\"insufficient_scope\", scope=\"mail $(send)\"\r\n";
    scene.call_with(1).respond(403, challenge, &json!("opaque-one-1 may not send"));
    assert!(remote.error(2).ends_with("'--scope=mail $(send)'"));

    assert!(is_stored(space, "may not send") && !is_stored(space, "opaque-"));
    assert_eq!(space.sh("find home -perm /077").exits(0).stdout, "");
    space.sh("grep -rq opaque- home").exits(0);
    space.ledger(&["mcp", "logout", &server.url()]).exits(0);
    space.sh("grep -rq opaque- home").exits(1);
}

#[test]
fn a_client_that_falls_back_after_its_probe_still_hears_of_the_login() {
    let Scene { space, server, .. } = &Scene::new();
    let mut remote = Remote::bare(space, &server.url(), &[]);
    for (method, status) in [("server/discover", 401), ("initialize", 400)] {
        remote.client.send(json!({ "id": 1, "method": method }));
        server.expect(method).respond(status, "", &Value::Null);
        assert!(remote.error(1).contains("ledger mcp login"), "{method}");
    }
}

#[test]
fn a_refused_token_is_replaced_and_only_a_read_is_sent_again() {
    let scene = Scene::new();
    scene.log_in(3600);
    let mut remote = Remote::stateless(&scene.space, &scene.server, &[]);
    remote.ask(1, params("look"));
    scene.call_with(1).respond(401, "", &Value::Null);
    scene.refresh(2);
    scene.call_with(2).reply(said("seen"));
    remote.client.result(1);

    remote.ask(2, params("send"));
    scene.call_with(2).respond(401, "", &Value::Null);
    scene.refresh(3);
    assert!(remote.error(2).contains("not sent again"));
    remote.quiet(&scene.server);
    remote.ask(3, params("send"));
    scene.call_with(3);
}

#[test]
fn proxies_that_share_an_expired_login_refresh_it_once() {
    let scene = Scene::new();
    let mut remotes = [(); 2].map(|()| Remote::stateless(&scene.space, &scene.server, &[]));
    scene.log_in(0);
    for remote in &mut remotes {
        remote.ask(1, params("send"));
    }
    scene.refresh(2);
    scene.call_with(2);
    scene.call_with(2);
}

#[test]
fn a_login_that_cannot_be_refreshed_leaves_no_call_in_doubt() {
    let scene = Scene::new();
    scene.space.write("ledger.toml", "[[rule]]\ntool = 'send'\neffect = 'once'");
    let mut remote = Remote::stateless(&scene.space, &scene.server, &[]);
    scene.log_in(0);
    remote.ask(1, params("send"));
    scene.authority.next("POST /token").respond(400, "", &json!({ "error": "invalid_grant" }));
    let told = remote.error(1);
    assert!(told.contains("invalid_grant") && told.contains("ledger mcp login"), "{told}");
    assert_eq!(statuses(&scene.space), ["failed"]);
}

#[test]
fn metadata_that_does_not_fit_ends_the_login() {
    let scene = Scene::new();
    let (url, issuer) = (&scene.server.url(), &scene.authority.origin);
    for (resource, authority, fault) in [
        (issuer, None, "for another resource"),
        (url, Some((url, "S256")), "another issuer"),
        (url, Some((issuer, "plain")), "PKCE"),
    ] {
        let (mut login, mut said) = scene.start_login(resource);
        if let Some((issuer, method)) = authority {
            scene.describe_authority(issuer, method);
        }
        assert!(said.next().unwrap().contains(fault), "{fault}");
        assert_ne!(login.wait(), 0);
    }
}

#[test]
fn a_denial_or_another_issuers_code_ends_the_login() {
    let scene = Scene::new();
    for (answer, fault) in [("error=access_denied", "access_denied"), ("code=k1&iss=other", "is from other")] {
        let (mut login, mut said, page) = scene.reach_browser();
        browse(&page, &format!("{answer}&state={}", field(&page, "state")));
        assert!(said.next().unwrap().contains(fault), "{fault}");
        assert_ne!(login.wait(), 0);
    }
}

#[test]
fn a_receipt_outlasts_a_refresh_but_not_a_new_sign_in() {
    let scene = Scene::new();
    let Scene { space, server, .. } = &scene;
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\neffect = 'once'");
    scene.log_in(3600);
    let mut command = space.command(&["mcp", "--url", &server.url()]);
    let mut process = space.spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut remote = Remote { client: End::of(&mut process), process };
    remote.quiet(server);
    remote.ask(1, params("send"));
    scene.call_with(1).reply(said("private"));
    remote.client.result(1);
    remote.ask(2, params("look"));
    scene.call_with(1).respond(401, "", &Value::Null);
    scene.refresh(2);
    scene.call_with(2).reply(said("seen"));
    remote.client.result(2);

    remote.ask(3, params("send"));
    assert!(text(&remote.client.result(3)).contains("private"));
    scene.log_in(3600);
    remote.ask(4, params("send"));
    let shown = text(&remote.client.result(4));
    assert!(shown.contains("other credentials") && !shown.contains("private"), "{shown}");
}
