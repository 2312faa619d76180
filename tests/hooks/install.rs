//! `ledger hook install` and `uninstall`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{LEDGER, Space};

const FILES: [(&str, &str); 3] =
    [("claude", ".claude/settings.json"), ("codex", ".codex/hooks.json"), ("gemini", ".gemini/settings.json")];

fn space() -> Space {
    let mut space = Space::sqlite();
    space.env.push(("HOME".into(), space.path("home").display().to_string()));
    space
}

#[test]
fn installing_twice_changes_nothing_and_uninstalling_restores_every_byte() {
    let theirs = r#"{"matcher": "Bash", "hooks": [{"type": "command", "command": "echo ledger hook claude"}]}"#;
    let originals = [
        "{}\n".to_owned(),
        "{\n  \"hooks\": {\n    // none yet\n  }\n}\n".to_owned(),
        format!(
            "{{\n\t\"z\": 1.10,\n\t\"hooks\": {{\n\t\t\"SessionStart\": [\n\t\t\t{theirs}\n\t\t]\n\t}},\n\t\"a\": \"http://x/*\"\n}}"
        ),
        "\u{feff}// mine\r\n{\r\n    \"n\": 10000000000000000000001 // é\r\n    /* end */\r\n}\r\n".to_owned(),
    ];
    for (harness, file) in FILES {
        for original in &originals {
            let space = space();
            space.write(file, original);
            space.ledger(&["hook", "install", harness]).exits(0).says("Installed");
            let installed = space.read(file);
            assert!(installed.contains(&format!("ledger hook {harness}\"")) && installed.contains("SessionEnd"));
            assert_eq!(installed.matches('\n').count() == installed.matches("\r\n").count(), original.contains('\r'));
            space.ledger(&["hook", "install", harness]).exits(0).says("already");
            assert_eq!(space.read(file), installed);
            space.ledger(&["hook", "uninstall", harness]).exits(0).says("Removed");
            assert_eq!(&space.read(file), original);
            space.ledger(&["hook", "uninstall", harness]).exits(0).says("no ledger hooks");
        }
    }
}

#[test]
fn settings_on_one_line_keep_their_values() {
    let (space, settings) = (space(), json!({ "model": "x", "hooks": { "Stop": [{ "hooks": [] }] } }));
    space.write(".claude/settings.json", settings.to_string());
    space.ledger(&["hook", "install", "claude"]).exits(0);
    space.ledger(&["hook", "uninstall", "claude"]).exits(0).says("Removed");
    assert_eq!(serde_json::from_str::<Value>(&space.read(".claude/settings.json")).unwrap(), settings);
}

#[test]
fn an_older_install_is_replaced_and_its_neighbours_stay() {
    let space = space();
    let hook = |command| json!({ "type": "command", "command": command });
    let group = json!({ "matcher": "Bash", "hooks": [hook("'/old place/ledger' hook codex"), hook("lint")] });
    space.write(".codex/hooks.json", json!({ "hooks": { "PreToolUse": [group] } }).to_string());
    space.ledger(&["hook", "install", "codex", "--db", "my jobs.db"]).exits(0).says("/hooks and trust");
    let settings: Value = serde_json::from_str(&space.read(".codex/hooks.json")).unwrap();
    let [theirs, ours] = &settings["hooks"]["PreToolUse"].as_array().unwrap()[..] else { panic!("{settings}") };
    assert_eq!(theirs, &json!({ "matcher": "Bash", "hooks": [hook("lint")] }));
    assert_eq!(ours["hooks"][0]["onFailure"], "block");
    let command = ours["hooks"][0]["command"].as_str().unwrap();
    space.write("event", r#"{"hook_event_name":"SessionStart","session_id":"s"}"#);
    space.sh(&format!("PATH=/nowhere; {command} < event")).exits(0);
    space.ledger(&["--db", "my jobs.db", "status", "codex-s"]).exits(0);
}

#[test]
fn the_users_settings_keep_their_link_and_mode() {
    let space = space();
    space.write("dotfiles/claude.json", "");
    space
        .sh("chmod 600 dotfiles/*; mkdir -p home/.claude; ln -s ../../dotfiles/claude.json home/.claude/settings.json")
        .exits(0);
    space.ledger(&["hook", "install", "claude", "--user", "--portable"]).exits(0);
    assert!(space.read("dotfiles/claude.json").contains(r#""ledger hook claude""#) && !space.path(".claude").exists());
    assert_eq!(space.path("dotfiles/claude.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    space.ledger(&["hook", "install", "claude"]).exits(0).says("has them too");
    space.sh(&format!("CODEX_HOME=moved {LEDGER} hook install codex --user")).exits(0);
    assert!(space.read("moved/hooks.json").contains("PreToolUse"));
}

#[test]
fn settings_that_cannot_be_understood_are_left_alone() {
    let space = space();
    for (text, why) in [
        ("{\"a\": 1,}", "line 1"),
        ("[]", "not a JSON object"),
        (r#"{"hooks": []}"#, "`hooks`"),
        (r#"{"hooks": {"Stop": 1}}"#, "`Stop`"),
    ] {
        space.write(".claude/settings.json", text);
        space.ledger(&["hook", "install", "claude"]).exits(2).says(why).says("settings.json");
        assert_eq!(space.read(".claude/settings.json"), text);
    }
    space
        .ledger(&["hook", "install", "codex", "--db", "postgres://me:hunter2@localhost/db"])
        .exits(2)
        .says("LEDGER_DB");
    space.ledger(&["hook", "uninstall", "codex"]).exits(0);
    assert!(!space.path(".codex").exists());
}

#[test]
fn what_the_person_added_to_a_hook_is_not_dropped() {
    let space = space();
    for (command, why) in [
        ("ledger hook claude && ./notify.sh", "another command"),
        ("ledger hook claude --db other.db", "--db"),
        ("LEDGER_HOME=/x ledger hook claude", "LEDGER_HOME"),
    ] {
        let settings = json!({ "hooks": { "Stop": [{ "hooks": [{ "type": "command", "command": command }] }] } });
        space.write(".claude/settings.json", settings.to_string());
        space.ledger(&["hook", "install", "claude"]).exits(2).says(why);
        space.ledger(&["hook", "uninstall", "claude"]);
        assert_eq!(space.read(".claude/settings.json").contains(command), command.contains("notify"));
    }
}

#[test]
fn a_link_to_settings_that_do_not_exist_yet_stays_a_link() {
    let space = space();
    space.sh("mkdir .claude; ln -s ../dotfiles/claude.json .claude/settings.json").exits(0);
    space.ledger(&["hook", "install", "claude"]).exits(0);
    assert!(space.path(".claude/settings.json").is_symlink() && space.read("dotfiles/claude.json").contains("Stop"));
}
