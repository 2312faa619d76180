//! The one judge of how an attempt ended. An error is not proof that nothing happened.

use super::lost_reply::{self, Sign};
use crate::model::{Call, DoubtCause, Effect, Ending, Judgement, Observed, Proof};
use crate::policy::Glob;
use crate::policy::shell::Command;

const SIGPIPE: i32 = 13;
/// JSON-RPC's invalid request, method not found and invalid params.
const REJECTED_RPC_CODES: [i64; 3] = [-32600, -32601, -32602];
/// A request timeout, and a proxy's word that the client left.
const INCONCLUSIVE_HTTP_STATUSES: [i64; 2] = [408, 499];
/// From here on, a shell's exit code says that the command could not run.
const FIRST_SHELL_CODE: i64 = 126;

/// A bare status is the caller's word, but a `once` command that exits non-zero may have done half of its work.
pub fn of_status(call: &Call, status: Ending, never_started: bool) -> Judgement {
    let may_be_partial = call.effect == Effect::Once && call.program.is_some() && !never_started;
    match status {
        Ending::Succeeded => Judgement::Succeeded,
        Ending::Failed if !may_be_partial => Judgement::Failed(Proof::Declined),
        Ending::Failed | Ending::InDoubt => Judgement::InDoubt(DoubtCause::Inconclusive),
    }
}

/// Whether it was stopped from outside, and so may have been anywhere in its work.
pub fn was_stopped(seen: &Observed) -> bool {
    seen.cancelled || seen.signal.is_some() || seen.exit_code.is_some_and(lost_reply::is_stop_code)
}

/// Whether it is a success whatever the call is.
pub fn is_success(seen: &Observed) -> bool {
    let answers = |code| code == 0 || seen.exit_is_answer && code < FIRST_SHELL_CODE;
    seen.exit_code.is_some_and(answers) && seen.classes.is_empty() && !was_stopped(seen) && !seen.never_started
}

/// `args` are the call's own, so that an echo of them is not taken for a sign.
pub fn judge(call: &Call, args: &str, seen: &Observed) -> Judgement {
    if is_success(seen) {
        return Judgement::Succeeded;
    }
    if seen.never_started {
        return Judgement::Failed(Proof::Declined);
    }
    // Its reader had enough, as `head` does. What it printed until then must replay.
    if call.effect == Effect::Read && seen.signal == Some(SIGPIPE) {
        return Judgement::Failed(Proof::Ordinary);
    }
    let command = Command::of_call(&call.tool, args, call.exec);
    if was_stopped(seen) && !lost_reply::is_usage_error(seen, command.as_ref()) {
        let is_at_hand = call.program.is_some() || seen.local;
        return Judgement::InDoubt(if is_at_hand { DoubtCause::Stopped } else { DoubtCause::Inconclusive });
    }
    if seen.no_effect || seen.rpc_code.is_some_and(|code| REJECTED_RPC_CODES.contains(&code)) {
        return Judgement::Failed(Proof::Declined);
    }
    let refused =
        seen.http_status.is_some_and(|code| (400..500).contains(&code) && !INCONCLUSIVE_HTTP_STATUSES.contains(&code));
    let inconclusive = Judgement::InDoubt(DoubtCause::Inconclusive);
    match lost_reply::sign(seen, command.as_ref(), args) {
        // Whatever its code was, a plain write may be made again. A `once` one may have done half of its work.
        None if seen.exit_unknown && !call.is_unique() => return Judgement::Succeeded,
        Some(Sign::NoAnswer) => return inconclusive,
        // An answer did come, so its wording shows no lost one.
        Some(Sign::Wording) if refused => {}
        Some(_) if call.effect.is_write() => return inconclusive,
        _ => {}
    }
    if matches_no_effect(&call.no_effect, seen) {
        return Judgement::Failed(Proof::Declined);
    }
    let is_plain_exit = seen.exit_code.is_some() && seen.classes.is_empty();
    match call.effect.is_write() {
        true if call.is_unique() => inconclusive,
        _ if refused => Judgement::Failed(Proof::Declined),
        true if !is_plain_exit && !seen.local => Judgement::Failed(Proof::Unproven),
        _ => Judgement::Failed(Proof::Ordinary),
    }
}

fn matches_no_effect(globs: &[Glob], seen: &Observed) -> bool {
    let exit = seen.exit_code.map(|code| format!("exit {code}"));
    let text = seen.text.trim();
    let names = seen.classes.iter().chain(&exit).map(String::as_str);
    let mut candidates = names.chain([text]).chain(text.lines().next_back());
    candidates.any(|candidate| globs.iter().any(|glob| glob.fits(candidate)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const DECLINED: Judgement = Judgement::Failed(Proof::Declined);
    const FAILED: Judgement = Judgement::Failed(Proof::Ordinary);
    const UNPROVEN: Judgement = Judgement::Failed(Proof::Unproven);
    const DOUBT: Judgement = Judgement::InDoubt(DoubtCause::Inconclusive);
    const STOPPED: Judgement = Judgement::InDoubt(DoubtCause::Stopped);

    fn of(call: Call, args: Value, seen: Value) -> Judgement {
        judge(&call, &args.to_string(), &serde_json::from_value(seen).unwrap())
    }

    fn of_tool(effect: Effect, seen: Value) -> Judgement {
        of(Call { effect, ..Call::default() }, json!({}), seen)
    }

    fn of_command(line: &str, exit_code: i64, text: &str) -> Judgement {
        let call = Call { tool: "bash".into(), program: Some(String::new()), ..Call::default() };
        of(call, json!({ "command": line }), json!({ "exit_code": exit_code, "text": text }))
    }

    #[test]
    fn each_row_of_the_table_holds_for_each_effect() {
        for (seen, read, write, once) in [
            (json!({ "never_started": true }), DECLINED, DECLINED, DECLINED),
            (json!({ "no_effect": true, "classes": ["NoEffect", "TimeoutError"] }), DECLINED, DECLINED, DECLINED),
            (json!({ "rpc_code": -32602, "text": "timed out is not a date" }), DECLINED, DECLINED, DECLINED),
            (json!({ "cancelled": true, "no_effect": true }), DOUBT, DOUBT, DOUBT),
            (json!({ "classes": ["ReadTimeout"] }), DOUBT, DOUBT, DOUBT),
            (json!({ "classes": ["ReadTimeout"], "http_status": 409 }), DOUBT, DOUBT, DOUBT),
            (json!({ "context_classes": ["ReadTimeout"], "http_status": 409 }), DOUBT, DOUBT, DOUBT),
            (json!({ "context_text": "server closed the connection" }), FAILED, DOUBT, DOUBT),
            (json!({ "http_status": 500 }), FAILED, DOUBT, DOUBT),
            (json!({ "http_status": 408 }), FAILED, DOUBT, DOUBT),
            (json!({ "text": "fetch failed" }), FAILED, DOUBT, DOUBT),
            (json!({ "http_status": 402, "text": "your session timed out" }), DECLINED, DECLINED, DOUBT),
            (json!({ "local": true, "text": "no such file" }), FAILED, FAILED, DOUBT),
            (json!({ "exit_code": 3 }), FAILED, FAILED, DOUBT),
            (json!({ "exit_code": 3, "classes": ["CalledProcessError"] }), FAILED, UNPROVEN, DOUBT),
            (json!({ "classes": ["ConnectionRefusedError", "ConnectionError"] }), FAILED, UNPROVEN, DOUBT),
            (json!({ "text": "Error executing tool pay" }), FAILED, UNPROVEN, DOUBT),
            (json!({ "exit_unknown": true, "text": "sent" }), Judgement::Succeeded, Judgement::Succeeded, DOUBT),
            (json!({ "exit_unknown": true, "text": "curl: (52) Empty reply from server" }), FAILED, DOUBT, DOUBT),
            (json!({}), FAILED, UNPROVEN, DOUBT),
        ] {
            let judged = [Effect::Read, Effect::Write, Effect::Once].map(|effect| of_tool(effect, seen.clone()));
            assert_eq!(judged, [read, write, once], "{seen}");
        }
    }

    #[test]
    fn a_keyed_write_is_judged_as_a_once_call() {
        let keyed = Call { caller_key: Some("k".into()), ..Call::default() };
        assert_eq!(of(keyed, json!({}), json!({ "http_status": 402 })), DOUBT);
    }

    #[test]
    fn no_effect_names_errors_and_never_a_lost_reply() {
        for (glob, seen, expected) in [
            ("Card*", json!({ "classes": ["CardError"] }), DECLINED),
            ("*no funds*", json!({ "text": "error: no funds left" }), DECLINED),
            ("exit 3", json!({ "exit_code": 3 }), DECLINED),
            ("exit 3", json!({ "exit_code": 30 }), DOUBT),
            ("*", json!({ "classes": ["ConnectionRefusedError", "ConnectionError"] }), DECLINED),
            ("*", json!({ "http_status": 503 }), DOUBT),
            ("*", json!({ "text": "socket hang up" }), DOUBT),
            ("*", json!({ "signal": 9 }), DOUBT),
        ] {
            let call = Call { effect: Effect::Once, no_effect: vec![glob.parse().unwrap()], ..Call::default() };
            assert_eq!(of(call, json!({}), seen.clone()), expected, "{glob} on {seen}");
        }
    }

    #[test]
    fn a_command_is_judged_by_its_exit_code_and_the_end_of_its_stderr() {
        let long_ago = format!("request timed out, trying again\n{}error: bad name", "step done\n".repeat(20));
        for (line, code, text, expected) in [
            ("timeout 5 ./pay.sh", 124, "", STOPPED),
            ("./pay.sh", 137, "", STOPPED),
            ("git push --nonsense", 129, "usage: git push", FAILED),
            ("./pay.sh", 52, "", DOUBT),
            ("./pay.sh", 22, "", FAILED),
            ("./pay.sh", 22, "curl: (22) The requested URL returned error: 504", DOUBT),
            ("curl -fs -d a http://h/pay", 22, "", DOUBT),
            ("curl -fsS -d a http://h/402", 22, "curl: (22) The requested URL returned error: 402", FAILED),
            ("curl -fsS -d a http://h/504", 22, "curl: (22) The requested URL returned error: 504", DOUBT),
            ("curl -d a http://h/", 7, "curl: (7) Failed to connect: Connection refused", FAILED),
            ("curl -s --retry 3 -d a http://h/", 7, "", DOUBT),
            ("sudo wget --post-data a http://h/", 4, "", DOUBT),
            ("ssh h ./pay.sh", 255, "", DOUBT),
            ("php pay.php", 255, "", FAILED),
            ("python pay.py", 1, "Traceback:\n  File x\nConnectionResetError: [Errno 104]", DOUBT),
            ("./check.sh", 1, "error: tests failed at line 503, test_timeout", FAILED),
            ("./check.sh", 1, &long_ago, FAILED),
            ("./check.sh", 1, "FAILED t.py::a - TimeoutError\n=== 1 failed, 2 passed in 0.31s ===", FAILED),
            ("./check.sh", 1, "TimeoutError: timed out\n\nRan 3 tests in 0.002s\n\nFAILED (errors=1)", FAILED),
            ("./check.sh", 1, "Error: Test timed out in 5000ms.\n      Tests  1 failed | 2 passed (3)", FAILED),
            ("./check.sh", 1, "HTTP 502\nTests:       1 failed, 1 total\nTime: 1 s", FAILED),
            ("./check.sh", 101, "connection reset\ntest result: FAILED. 0 passed; 1 failed", FAILED),
            ("./check.sh", 1, "panic: test timed out after 1s\nFAIL\texample.com/a\t1.003s\nFAIL", FAILED),
            ("./ship.sh", 1, "3 passed in 0.31s\nupload: request timed out", DOUBT),
            ("./mail.sh", 1, "smtp: request timed out\n2 sent, 1 failed in 3s", DOUBT),
            ("./mail.sh", 1, "smtp: request timed out\n1 failed in 3s", DOUBT),
            ("git commit -m 'request timed out'", 1, "rejected: request timed out", FAILED),
            ("./mail.sh 'the job timed out'", 1, "smtp: request timed out", DOUBT),
        ] {
            assert_eq!(of_command(line, code, text), expected, "{line}: {code} {text}");
        }
    }
}
