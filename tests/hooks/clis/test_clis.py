"""The real CLIs against a scripted model: what the model is sent, and what happens in the world."""

import json
import re
import signal
import sys
import unittest
from pathlib import Path

import day
from harnesses import LEDGER, SCRIPTING, Claude, Codex, Gemini, until
from scripted import Call

MAIL = "echo mail | dd of=mails oflag=append conv=notrunc"
# Pays, then lasts until the test removes the file `waiting`.
PAY = "echo paid | tee -a payments; sh -c 'touch waiting; while [ -e waiting ]; do sleep 0.1; done'; touch ended"
PACKET = "# Resume packet"
DOUBT = "may or may not have taken effect"
RECEIPT = "replay: this call succeeded"
REMINDER = "Before you finish"
SANDBOX = ["--sandbox", "workspace-write"]


class Scenarios:
    """What must hold for every harness."""

    def setUp(self):
        self.agent = self.harness()
        self.addCleanup(self.agent.close)

    def statuses(self):
        return [call["status"] for call in self.agent.calls()]

    def let_the_command_end(self):
        (self.agent.project / "waiting").unlink()
        until("the command to end", lambda: "running" not in self.statuses())

    def settle(self, sent):
        """Runs the very command that the ledger offered."""
        return [self.agent.shell(re.findall(r"It happened: +(\S.*--reason '[^']*')", sent)[-1])]

    def test_a_conversation_with_no_crash_is_recorded_and_left_alone(self):
        agent = self.agent
        sent = agent.talk([agent.shell(MAIL)], [agent.shell(MAIL)], [agent.shell("echo no; exit 3")])
        self.assertEqual(self.statuses(), ["succeeded", "succeeded", "failed"])
        self.assertEqual(agent.job()["status"], "succeeded")
        sent += agent.talk([agent.shell(MAIL)])
        self.assertEqual(agent.read("mails"), "mail\n" * 3)
        self.assertNotRegex("".join(sent), f"{PACKET}|{RECEIPT}|{REMINDER}")

    def test_a_write_cut_off_by_a_kill_is_held_until_the_model_settles_it(self):
        agent = self.agent
        agent.start([agent.shell(MAIL)], [agent.shell(PAY)], prompt="THE-TASK")
        agent.wait_for_payment()
        agent.kill()
        self.let_the_command_end()
        sent = agent.talk([agent.shell(PAY)], [], self.settle)
        self.assertRegex(sent[0], f"(?s){PACKET}.*Find out whether.*tee -a payments.*Already done.*of=mails")
        self.assertEqual([DOUBT in text for text in sent[:2]], [False, True])
        self.assertEqual([REMINDER in text for text in sent], [False, False, True, True])
        self.assertEqual((agent.read("mails"), agent.read("payments")), ("mail\n", "paid\n"))
        self.assertEqual((self.statuses(), agent.job()["status"]), (["succeeded"] * 2, "succeeded"))
        self.assertEqual(agent.calls()[1]["decision"]["decider"], "model")
        again = agent.talk()
        self.assertEqual((again[0].count(PACKET), "THE-TASK" in again[0]), (1, True))

    def test_a_write_cut_off_by_a_signal_is_held_in_its_conversation_and_in_a_new_one(self):
        agent = self.agent
        agent.start([agent.shell(PAY)])
        agent.wait_for_payment()
        agent.kill(signal.SIGINT)
        self.let_the_command_end()
        sent = agent.talk([agent.shell(PAY)])
        self.assertIn(PACKET, sent[0])
        self.assertIn(DOUBT, sent[1])
        sent = agent.talk([agent.shell(PAY)], anew=True)
        self.assertRegex(sent[0], "(?s)Other conversations in this project.*tee -a payments")
        self.assertIn(DOUBT, sent[1])
        self.assertEqual(agent.read("payments"), "paid\n")

    def test_a_working_day_sees_no_denial_and_no_added_context(self):
        agent = self.agent
        answers = day.work(agent)
        self.assertEqual(answers, "")
        self.assertEqual(len(agent.calls()), day.CALLS)
        self.assertEqual((agent.read("mails"), agent.read("app.py").count("edited")), ("mail\n" * 8, day.EDITS))
        self.assertRegex(" ".join(run["status"] for run in agent.job()["runs"]), r"^succeeded crashed \w+ succeeded$")
        edits = [call for call in agent.calls() if call["tool"] == agent.edit("", "", "").tool]
        self.assertLess(len(json.dumps(edits)), day.EDITS * 3000, "each edit is of one line in 76 kB")

    def test_a_call_seen_by_both_the_hook_and_the_proxy_is_recorded_once(self):
        agent = self.agent
        server = [sys.executable, str(Path(__file__).with_name("mail_server.py")), str(agent.project / "mails")]
        send, options = agent.add_mail_server(LEDGER, ["mcp", "--", *server])
        agent.talk([send], [send], options=options)
        self.assertEqual((agent.read("mails"), self.statuses()), ("mail\n" * 2, ["succeeded"] * 2))
        self.assertEqual(agent.job()["counts"]["succeeded"], 2)

    def test_an_mcp_tool_that_acts_and_then_errs_is_not_run_again(self):
        agent = self.agent
        server = [str(Path(__file__).with_name("mail_server.py")), str(agent.project / "mails")]
        send, options = agent.add_mail_server(sys.executable, server, to="nobody")
        sent = agent.talk([send], [send], options=options)
        self.assertEqual((agent.read("mails"), self.statuses()), ("mail\n", ["in_doubt"]))
        self.assertIn(DOUBT, sent[2])

    def test_a_command_that_timed_out_is_denied_once(self):
        agent = self.agent
        slow = f"{MAIL}; timeout 0.1 sleep 9"
        sent = agent.talk([agent.shell(slow)], [agent.shell(slow)], [agent.shell(slow)])
        self.assertIn("is in doubt: it may have taken effect", sent[1])
        self.assertIn("was interrupted or timed out", sent[2])
        self.assertEqual(agent.read("mails"), "mail\n" * 2)

    def lose_a_result(self, *steps, repeat, **how):
        """The steps send the mail, then are killed while they pay."""
        agent = self.agent
        agent.start(*steps, **how)
        agent.wait_for_payment()
        until("the mail's receipt", lambda: "succeeded" in self.statuses())
        agent.kill()
        sent = agent.talk([repeat], **how)
        self.assertIn(RECEIPT, sent[1])
        self.assertEqual(agent.read("mails"), "mail\n")

    def outlive_a_kill(self):
        agent = self.agent
        agent.start([agent.shell(PAY)])
        agent.wait_for_payment()
        agent.kill()
        sent = agent.talk([agent.shell(PAY)])
        self.assertIn("its command is still running as process", sent[0])
        self.assertIn("has been running since", sent[1])
        self.let_the_command_end()
        self.assertEqual((self.statuses(), agent.read("payments")), (["in_doubt"], "paid\n"))


class ClaudeCode(Scenarios, unittest.TestCase):
    harness = Claude

    def test_a_result_lost_with_a_subagent_is_replayed(self):
        agent = self.agent
        task = Call("Agent", {"description": "d", "prompt": "p", "run_in_background": False})
        self.lose_a_result([task], [agent.shell(MAIL)], [agent.shell(PAY)], repeat=agent.shell(MAIL))

    def test_a_command_that_outlives_the_kill_is_reported_as_running(self):
        self.outlive_a_kill()

    def test_a_result_that_was_stored_may_be_repeated(self):
        agent = self.agent
        agent.start([agent.shell(MAIL)], [agent.shell(PAY)])
        agent.wait_for_payment()
        until("the transcript", lambda: agent.has_stored("toolUseResult"))
        agent.kill()
        agent.talk([agent.shell(MAIL)])
        self.assertEqual(agent.read("mails"), "mail\n" * 2)

    def test_a_refused_permission_stays_refused(self):
        agent = self.agent
        agent.talk([agent.shell(MAIL)], options=["--allowedTools", "Read"])
        self.assertEqual((agent.read("mails"), self.statuses(), agent.job()["status"]), ("", ["failed"], "succeeded"))

    def test_a_call_that_needs_approval_awaits_it_when_nobody_can_be_asked(self):
        agent = self.agent
        (agent.project / "ledger.toml").write_text("[[rule]]\ncommand = 'dd *'\napproval = true")
        self.assertIn("a person must approve", agent.talk([agent.shell(MAIL)])[1])
        self.assertEqual((agent.read("mails"), self.statuses()), ("", ["awaiting_approval"]))


class CodexCli(Scenarios, unittest.TestCase):
    harness = Codex

    def test_a_result_lost_with_a_script_is_replayed(self):
        def script(*commands):
            return Call("exec", "".join(f"await tools.exec_command({{cmd: {line!r}}});" for line in commands))

        self.lose_a_result([script(MAIL, PAY)], repeat=script(MAIL), options=SCRIPTING)

    def test_a_command_that_outlives_the_kill_is_reported_as_running(self):
        self.outlive_a_kill()

    def test_a_failed_patch_and_a_command_in_another_folder_are_recorded(self):
        agent = self.agent
        patch = Call("apply_patch", "*** Begin Patch\n*** Update File: missing\n@@\n-a\n+b\n*** End Patch\n")
        agent.talk([patch], [patch], [agent.shell(MAIL, workdir=str(agent.home))])
        self.assertEqual((self.statuses(), agent.job()["status"]), (["failed", "failed", "succeeded"], "succeeded"))
        self.assertEqual(agent.calls()[2]["args"]["cwd"], str(agent.home))

    def test_what_is_typed_into_a_command_shows_only_in_its_result(self):
        def type_in(sent):
            session = int(re.findall(r"session ID (\d+)", sent)[-1])
            return [Call("write_stdin", {"session_id": session, "chars": f"{MAIL}; exit\n", "yield_time_ms": 30_000})]

        agent = self.agent
        agent.talk([agent.shell("sh", tty=True, yield_time_ms=250)], type_in)
        self.assertEqual(
            (agent.read("mails"), [call["args"] for call in agent.calls()]), ("mail\n", [{"command": "sh"}])
        )
        self.assertIn(MAIL, agent.calls()[0]["result"])

    def test_the_settling_command_works_in_the_sandbox(self):
        agent = self.agent
        agent.start([agent.shell(PAY)])
        agent.wait_for_payment()
        agent.kill()
        self.let_the_command_end()
        agent.env["PATH"] += f":{Path(LEDGER).parent}"
        sent = agent.talk([agent.shell("echo sandbox-$((1+1))")], [agent.shell(PAY)], self.settle, options=SANDBOX)
        if "sandbox-2" not in sent[1]:
            self.skipTest("Codex cannot make its sandbox on this machine")
        self.assertEqual(self.statuses(), ["succeeded"] * 2)
        self.assertEqual([run["status"] for run in agent.job()["runs"]], ["crashed", "succeeded"])


class GeminiCli(Scenarios, unittest.TestCase):
    harness = Gemini

    def test_a_call_whose_hook_is_killed_does_not_run(self):
        agent = self.agent
        settings, killed = agent.project / ".gemini/settings.json", agent.root / "killed"
        killed.write_text("#!/bin/sh\nkill -9 $$\n")
        killed.chmod(0o700)
        settings.write_text(settings.read_text().replace(f"{LEDGER} hook gemini ||", f"{killed} ||"))
        sent = agent.talk([agent.shell(MAIL)])
        self.assertEqual(agent.read("mails"), "")
        self.assertIn("was killed or is missing", sent[-1])

    def test_a_result_lost_with_a_batch_is_replayed(self):
        agent = self.agent
        self.lose_a_result([agent.shell(MAIL), agent.shell(PAY)], repeat=agent.shell(MAIL))

    def test_a_mail_is_told_after_a_compaction_that_no_event_announces(self):
        agent = self.agent
        agent.add_settings(model={"compressionThreshold": 0.1})
        agent.talk([agent.shell(f"{MAIL}; seq 1500")])

        def fill_the_context(_):
            agent.model.tokens = 900_000
            return [agent.shell("ls")]

        def look_again(_):
            agent.model.tokens = 10
            return [agent.shell("pwd")]

        sent = agent.talk(fill_the_context, look_again, [agent.shell("id")])
        self.assertEqual([text.count("these writes as done") for text in sent], [0, 0, 1, 1])
