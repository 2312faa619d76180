//! Seeded fuzzing of the parsers that this project wrote, each against an independent judge.

use std::sync::LazyLock;

use ledger_client::Client;
use ledger_core::json::{canonical, tokens};
use ledger_core::render::mask;
use ledger_engine::database::{Engine, SqliteDatabase};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tool_ledger::Json;
use tool_ledger::model::Digest;
use tool_ledger::ops::{CallQuery, Context, JobList, JobPacket, RunStart};
use tool_ledger::policy::shell::Command;

fn value() -> impl Strategy<Value = Value> {
    let text = || {
        prop::collection::vec(select(vec!["a", "\"", "\\", "é", "\n", ":", "{", "token", "=", " ", "😀"]), 0..4)
            .prop_map(|pieces| pieces.concat())
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-2..200_i32).prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4)
                .prop_map(|members| Value::Object(members.into_iter().collect())),
        ]
    })
}

/// The same value with its members reversed, every character escaped and every number respelled.
fn respelled(value: &Value) -> String {
    let string =
        |text: &str| format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>());
    match value {
        Value::Number(number) => format!("{number}.0e0"),
        Value::String(text) => string(text),
        Value::Array(items) => format!("[ {} ]", items.iter().map(respelled).collect::<Vec<_>>().join(" ,\t")),
        Value::Object(members) => format!(
            "{{{}}}",
            members
                .iter()
                .rev()
                .map(|(name, value)| format!("{} : {}", string(name), respelled(value)))
                .collect::<Vec<_>>()
                .join(",")
        ),
        literal => literal.to_string(),
    }
}

/// Lines that begin harmlessly. All that they can do is create files in their folder.
fn shell_line() -> impl Strategy<Value = String> {
    let pieces = vec![
        " ",
        " ",
        " ",
        "ls",
        "echo",
        "touch x",
        " x",
        " -o",
        " -fprint",
        ";",
        "&&",
        "|",
        "\n",
        "#",
        "'",
        "\"",
        "\\",
        "$(",
        ")",
        "(",
        "`",
        ">",
        "<",
        "2>&1",
        "$X",
        "=",
        "{",
        "}",
        "!",
        "<<E",
        "\t",
        "\r",
        "$",
        "--output=x",
        " == ",
        " =~ ",
        "\\ ",
        "$ ",
        "\ntouch x",
        ";touch x",
        "$(touch x)",
    ];
    (select(vec!["ls", "echo ", "sort", "find .", "cat ", "sh -c "]), prop::collection::vec(select(pieces), 0..7))
        .prop_map(|(start, rest)| format!("{start}{}", rest.concat()))
}

fn in_memory() -> Client {
    Client::new(std::sync::Arc::new(Engine::new(SqliteDatabase::in_memory().unwrap())))
}

/// Lines of sed and awk, put together from the pieces by which they write and those that could hide one.
fn script_line() -> impl Strategy<Value = String> {
    let sed = "p|s/a/b/|s/|/|/a/|[|]|[:alpha:]|\\|;|{|}|\n| |!|1|,|g|w x|W x|e touch x|e|s/.*/touch x/|#|y|a";
    let awk = "print,printf, $0,(,),\"x\",\"touch x\",>,>=,=,|,||,;,{,},\n,/,system, getline,#";
    let script = |pieces: Vec<&'static str>| prop::collection::vec(select(pieces), 1..7).prop_map(|all| all.concat());
    prop_oneof![
        script(sed.split('|').collect()).prop_map(|script| format!("echo a | sed '{script}'")),
        script(awk.split(',').collect()).prop_map(|script| format!("echo a | awk '{{print{script}}}'")),
    ]
}

static BUNDLE: LazyLock<String> =
    LazyLock::new(|| std::fs::read_to_string(crate::format_1::fixture("job.bundle.jsonl")).unwrap());

fn config(factor: u32) -> Config {
    Config {
        cases: Config::default().cases * factor,
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config(4))]

    #[test]
    fn digests_are_equal_exactly_when_values_are(a in value(), b in value()) {
        let (a_text, b_text) = (a.to_string(), respelled(&b));
        prop_assert_eq!(canonical::digest(&a_text), canonical::digest(&respelled(&a)));
        prop_assert_eq!(canonical::digest(&a_text) == canonical::digest(&b_text), a == b);
        prop_assert_eq!(canonical::differences(&a_text, &b_text).is_empty(), a == b);
        let concealed = canonical::conceal(&a.into(), &["a".to_owned(), "token.a".to_owned()]);
        prop_assert_eq!(canonical::digest(concealed.text()), canonical::digest(&a_text));
    }

    #[test]
    fn masking_keeps_json_valid_and_takes_any_start_of_it(a in value(), end in any::<Index>()) {
        let text = a.to_string();
        prop_assert!(Json::parse(mask::json(&text)).is_ok());
        let start = &text[..text.floor_char_boundary(end.index(text.len()))];
        prop_assert!(mask::json(start).is_empty() == start.is_empty() && tokens::depth(start) <= tokens::depth(&text));
    }

    #[test]
    fn a_line_that_is_called_harmless_creates_nothing_in_a_real_shell(line in prop_oneof![shell_line(), script_line()]) {
        for shell in ["sh", "bash"].into_iter().filter(|_| Command::of_line(&line).is_harmless()) {
            let folder = tempfile::tempdir().unwrap();
            std::process::Command::new(shell).args(["-c", &line]).current_dir(folder.path()).stdin(std::process::Stdio::null()).output().unwrap();
            prop_assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{} -c {:?}", shell, line);
        }
    }
}

proptest! {
    #![proptest_config(config(1))]

    #[test]
    fn a_forged_bundle_is_refused_whole_or_is_usable(
        place in any::<Index>(),
        forged in select(vec!["0", "1", "4294967295", "-1", "9223372036854775807", "null", "\"\"", "\"../x\"", "[]", "{}", "true"]),
    ) {
        let body = &BUNDLE[..BUNDLE.trim_end().rfind('\n').unwrap() + 1];
        let leaves: Vec<_> = tokens::Tokens::new(body).collect();
        let leaves: Vec<_> = leaves.windows(2).filter(|pair| pair[0].text == ":" && !"[{".contains(pair[1].text)).map(|pair| pair[1]).collect();
        let leaf = place.get(&leaves);
        let body = format!("{}{forged}{}", &body[..leaf.offset], &body[leaf.offset + leaf.text.len()..]);
        let bundle = format!("{body}{}\n", json!({ "end": { "sha256": Digest::of(&body) } }));
        let (client, folder) = (in_memory(), tempfile::tempdir().unwrap());
        match client.backend().import(&Context::default(), folder.path().to_str().unwrap(), &mut bundle.as_bytes()) {
            Err(error) => prop_assert!(client.call(JobList::default()).unwrap().jobs.is_empty() && !error.message.contains("panicked"), "{}", error),
            Ok(head) => {
                client.call(CallQuery::default()).unwrap();
                client.call(JobPacket { job: head.job.clone(), ..JobPacket::default() }).unwrap();
                let resumed = client.call(RunStart { workspace: folder.path().to_str().map(Into::into), ..RunStart::new(head.job) });
                prop_assert!(resumed.err().is_none_or(|error| !error.message.contains("panicked")));
            }
        }
    }
}
