use serde_json::json;

use super::*;

/// `§` stands for the secret.
const TEXTS: &[&str] = &[
    "DB_PASS=§ make",
    "STRIPE_KEY=§",
    "export SECRET_KEY_BASE='§'",
    "PGPASSWORD=§ psql",
    "password    = §",
    "db:\n  password: §\n  user: ana",
    "key:\n  private_key: |\n    §\nnext: 1",
    "\"token\" :  \"§\"",
    "os.environ[\"API_TOKEN\"] = \"§\"",
    "connect(user='a', password='§')",
    "password: str = \"§\"",
    "<password>§</password>",
    "<add key=\"ApiKey\" value=\"§\" />",
    "- name: DB_PASSWORD\n  value: §",
    "machine a.example login ana password §",
    "CREATE USER ana IDENTIFIED BY '§';",
    "ALTER ROLE ana WITH PASSWORD '§';",
    "Incorrect API key: §",
    "mysql -u root -p§",
    "mysql -u root -p'§' shop",
    "cd /srv && /usr/bin/mysqldump \\\n  -p§ shop > dump.sql",
    "docker exec db sh -c \"cd /; mysql -p§\"",
    "ssh db 'mysql -p§'",
    "docker login -u ana -p § registry.example",
    "echo § | docker login -u ana --password-stdin",
    "sshpass -p § ssh -p 22 host",
    "redis-cli -h cache -a § ping",
    "curl -sSu ana:§ https://a.example",
    "curl --user=ana:§ https://a.example",
    "aws configure set aws_secret_access_key §",
    "deploy --api-key § --now",
    "deploy --password=§ --now",
    "$p = ConvertTo-SecureString '§' -AsPlainText",
    "sqlplus scott/§",
    "SLACK_WEBHOOK_URL=§",
    "htpasswd -b users ana §",
    "Command '['curl', '-u', 'ana:§', 'https://a.example']' returned non-zero exit status 22.",
    "['tool', '--token', '§']",
    "[(b'x-api-key', b'§')]",
    "curl -H 'Cookie: §' x",
    "Authorization: §",
    "curl -H \"Authorization: Bearer §\" x",
    "Server=x;Uid=a;Pwd=§;Database=y",
    "AccountName=a;AccountKey=§;Suffix=b",
    "postgres://ana:§@db/x",
    "redis://:§@cache:6379",
    "postgres://ana:§…",
    "ana:§@tcp(db:3306)/x",
    "https://§§@git.example/x",
    "https://b.example/o?X-Amz-Signature=§&a=1",
    "https://b.example/o?sv=1&sig=§",
    "https://a.example/?next=%2Fx%3Ftoken%3D§",
    "https://discord.com/api/webhooks/§",
    "https://chat.example/hooks/§",
    r#"sent {"card_number": "§", "cents": 5}"#,
    r#"sent "{\"a\": \"{\\\"client_secret\\\": \\\"§\\\"}\"}""#,
];
const SECRET: &str = "Zq81xKvT0pLm";

#[test]
fn the_secret_is_masked_and_nothing_around_it() {
    let wrong = TEXTS.iter().filter_map(|form| {
        let (exact, expected) = (form.replace('§', SECRET), form.replace("§§", "§").replace('§', MASK));
        let in_json = value(&Json::string(&exact)).read::<String>().unwrap();
        (text(&exact) != expected || in_json != expected).then(|| text(&exact).into_owned())
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_part_of_an_awkward_secret_shows() {
    for secret in [
        "Cookie: theme=\"dark\"; session=hunter2",
        "Authorization: Digest username=\"a\", response=\"hunter2\"",
        "postgres://ana:a/b#hunter2@db/x",
        "postgres://ana:a@hunter2@db/x",
        "DB_PASSWORD=a,b&c;d)hunter2 make",
        "Server=x;Password=my hunter2;Uid=a",
        "passphrase: correct horse hunter2",
        "mysql -p\"a hunter2\"",
        r#"{"token": "a \" hunter2"}"#,
        r#"got {"credentials": {"a": ["}", "hunter2"]}}"#,
        "key\\nsk-ant-hunter2aaaaaaaaaaaaaaaa",
        "see a.ghp_hunter2aaaaaaaaaaaaaaaaaaaa.",
        "root:$6$salt$hunter2aaaaaaaaaaaaaaaaaaaaaaaaaaaaa:19000",
        "was [withheld 0123hunter2a] declined",
        "the password is hunter2 for now",
        "use newco_hunter2AAAAbbbbCCCCddddEEEEffffGGGG",
        "-----BEGIN PGP PRIVATE KEY BLOCK-----\nhunter2\n-----END PGP PRIVATE KEY BLOCK-----",
        "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2",
        &format!("<privateKey>{}hunter2</privateKey>", "a".repeat(5000)),
        &format!("token={}hunter2", "a".repeat(5000)),
    ] {
        assert!(!text(secret).contains("hunter2"), "{}", text(secret));
    }
}

#[test]
fn json_is_masked_by_names_pairs_and_command_lines() {
    for secret in [
        r#"{"pwd": "hunter2"}"#,
        r#"{"SecretString": "hunter2"}"#,
        r#"{"a": [{"X-Auth-Token": {"v": "hunter2"}}]}"#,
        r#"{"pass\u0077ord": "hunter2"}"#,
        r#"{"env": [{"name": "DB_PASSWORD", "value": "hunter2"}]}"#,
        r#"{"Value": "hunter2", "Name": "DB_PASSWORD"}"#,
        r#"{"password": "$hunter2"}"#,
        r#"[["X-Api-Key", "hunter2"]]"#,
        r#"["mysql", "--password", "hunter2"]"#,
        r#"{"argv": ["/usr/bin/mysql", "-u", "root", "-phunter2"]}"#,
        r#"{"command": "docker", "args": ["login", "-p", "hunter2"]}"#,
        r#"["curl", "-u", "ana:hunter2"]"#,
        r#"{"ghp_hunter2aaaaaaaaaaaaaaaaaaaa": 1}"#,
    ] {
        let masked = value(&Json::parse(secret).unwrap());
        assert!(!masked.text().contains("hunter2") && masked.text().contains(MASK), "{secret} became {masked:?}");
        assert!(may_stand_for(masked.text(), secret) || secret.contains("ghp_"), "{secret}");
    }
    assert!(!may_stand_for(r#"{"a": "x [masked] y"}"#, r#"{"a": "x secret z"}"#));
}

#[test]
fn all_else_keeps_its_exact_text() {
    let plain = r#"{"max_tokens": 1.0, "key": "inv-42", "idempotency_key": "3f9a1c7e5b2d", "has_password": true, "s": "\ud83d",
        "sort_key": "a1b2c3d4e5", "jira_key": "OPS-1234", "nextPageToken": "Zq81xKvT0pLm", "pwd": "/srv", "bypass": 1,
        "fields": ["password", "email"], "argv": ["git", "push", "-u", "origin"], "run": ["mkdir", "-p", "a/b"]}"#;
    assert_eq!(json(plain), plain);
    for plain in [
        "mkdir -p build && cp -p a b && ssh -p 2222 host",
        "docker run -u 1000:1000 -p 80:80 nginx",
        "docker run --name mysql -p3306:3306 mysql",
        "mysql -u root -p shop; mkdir -pv x",
        "curl -b cookies.txt x; set password to something; pass: 12",
        "psql -p 5432 --no-password shop",
        "docker login --password-stdin registry.example",
        "TOKEN=$GITHUB_TOKEN curl -H \"Authorization: Bearer $TOKEN\" https://a.example:8080/@ana",
        "sort_key=name PWD=/srv task-runner-configuration-file sk-learn-is-a-library",
        "connect(password=password, token=self.token, secret=os.environ[\"S\"])",
        "def login(password: str, token: Optional[str] = None):",
        "--- PASS: TestLogin (0.00s)",
        "Invalid token: signature has expired. The password is too short.",
        "git clone ssh://git@host.example:22/a.git",
        "-----BEGIN PUBLIC KEY-----\nMFkw\n-----END PUBLIC KEY-----",
    ] {
        assert_eq!(text(plain), plain);
    }
}

#[test]
fn a_value_that_is_cut_anywhere_shows_no_part_of_a_secret() {
    let known = [Trace::of("Zq81 is known")];
    let secrets = ["postgres://ana:Zq81xKvT0pLm@db/x", "ghp_Zq81aaaaaaaaaaaaaaaaaaaaaaaa", "Zq81 is known"];
    for secret in secrets {
        let all = json!({ "log": format!("{} {secret} and on", "line ".repeat(20)) }).to_string();
        for end in 1..all.len() {
            let shown = Masker { known: &known }.start_of_json(&all[..end]);
            assert!(!shown.contains("Zq8"), "{shown}");
        }
    }
    let output = r#"{"start":"at postgres://ana:Zq81","bytes":900000}"#;
    assert_eq!(json(output), r#"{"start":"at [masked]","bytes":900000}"#);
}

/// A rule that read to the end of the text from each of its words would take hours here.
#[test]
fn time_is_linear_and_no_text_panics() {
    let pieces = TEXTS.iter().flat_map(|form| form.split('§')).chain([
        "token=",
        "a_key=",
        "a_key:",
        "a_key ",
        "token='",
        "\"token\":[",
        "a://",
        "a:",
        "set ",
        "--token ",
        "mysql '",
        "echo ",
        "sk-",
        "Cookie: a=b;",
        "\\",
        " ",
        "password: |\n ",
        "'token', ",
        "<token>",
        "Bearer a+",
        "é",
        "pin: a(",
    ]);
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        value(&Json::string(&piece.repeat(100_000 / piece.len())));
    }
    for form in TEXTS {
        let form = form.replace('§', "é");
        for (at, _) in form.char_indices() {
            value(&Json::string(&form[..at]));
            value(&Json::string(&form[at..]));
        }
    }
}
