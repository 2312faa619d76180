"""Claude Code's interactive screen, as a person uses it: Esc, a prompt, `/compact` and a closed terminal."""

import json
import re
import unittest

import day
from harnesses import LIMIT_S, Claude, until
from terminal import ENTER, ESCAPE, Terminal
from test_clis import DOUBT, MAIL, PAY, RECEIPT

QUESTION = "Do you want to proceed?"


class Screen(unittest.TestCase):
    def setUp(self):
        agent = self.agent = Claude()
        self.addCleanup(agent.close)
        first_run_is_over = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {str(agent.project): {"hasTrustDialogAccepted": True}},
        }
        (agent.home / ".claude.json").write_text(json.dumps(first_run_is_over))

    def open(self, *options, allowed="Bash"):
        agent = self.agent
        argv = [agent.program(), "--permission-mode", "default", *options, "--allowedTools", allowed]
        self.terminal = Terminal(argv, agent.project, agent.env)
        self.addCleanup(self.terminal.close)
        agent.process = self.terminal.process
        self.terminal.wait_for("for shortcuts")
        until("the session", lambda: (job := agent.job()) and job["status"] == "running")

    def hang_up(self):
        self.terminal.close()
        self.agent.process.wait(LIMIT_S)

    def begin(self, *steps):
        self.agent.model.steps, self.agent.model.sent = list(steps), []
        self.terminal.say("go on")

    def turns(self):
        listed = self.agent.ledger("checkpoint", "list", self.agent.job()["job"], "--format", "json")
        return [checkpoint["label"] for checkpoint in json.loads(listed)["checkpoints"]].count("Stop")

    def talk(self, *steps, answer=None):
        """One whole turn. Returns what the model was sent."""
        before = self.turns()
        self.begin(*steps)
        if answer:
            self.terminal.wait_for(QUESTION)
            self.question = self.terminal.text()
            self.terminal.answer(answer, until=lambda: self.turns() > before)
        until("the turn's end", lambda: self.turns() > before)
        return self.agent.model.sent

    def escape(self):
        self.terminal.answer(ESCAPE, until=lambda: self.terminal.shows("Interrupted"))

    def test_escape_leaves_a_command_in_doubt_and_compact_keeps_only_that_and_the_mail(self):
        agent = self.agent
        self.open()
        self.begin([agent.shell("touch notes")], [agent.shell(MAIL)], [agent.shell(PAY)])
        until("the payment", (agent.project / "waiting").exists)
        self.escape()
        self.assertIn("was interrupted or timed out", self.talk([agent.shell(PAY)])[1])
        self.terminal.say("/compact")
        self.terminal.wait_for("Compacted")
        sent = self.talk([agent.shell(MAIL)], [agent.shell("touch notes")])
        told = re.search("(?s)The ledger has these calls.*?tee -a payments.*?these writes as done.*?of=mails", sent[0])
        self.assertNotIn("touch notes", told[0])
        self.assertEqual([text.count(RECEIPT) for text in sent], [0, 1, 1])
        self.assertEqual((agent.read("mails"), agent.read("payments")), ("mail\n", "paid\n"))

    def test_the_answers_at_a_prompt_are_recorded(self):
        agent = self.agent
        (agent.project / "ledger.toml").write_text("[[rule]]\ncommand = 'dd *'\napproval = true")
        self.open()
        self.begin([agent.shell(MAIL)])
        self.terminal.wait_for(QUESTION)
        self.escape()
        until("the transcript", lambda: agent.has_stored("toolDenialKind"))
        self.talk([agent.shell(MAIL)], answer=ENTER)
        self.assertIn("tool-ledger:call", self.question)
        decided = [(call["status"], call["decision"]["action"], call["decision"]["decider"]) for call in agent.calls()]
        self.assertEqual(decided, [("failed", "deny", "person"), ("succeeded", "approve", "person")])
        self.assertEqual(agent.read("mails"), "mail\n")

    def test_a_terminal_closed_on_a_dev_server_costs_nothing(self):
        agent = self.agent
        day.set_up(agent)
        self.open()
        self.talk([agent.shell(MAIL)], [agent.background("npm run dev")])
        self.hang_up()
        self.assertEqual(agent.job()["status"], "succeeded")
        self.open("--continue")
        self.talk([agent.background("npm run dev")], [agent.shell(MAIL)])
        self.hang_up()
        self.assertEqual((agent.read("../answers"), agent.read("mails")), ("", "mail\n" * 2))

    def test_a_terminal_closed_on_a_payment_holds_a_fork_which_settles_it_with_no_prompt(self):
        def settle(sent):
            return [agent.shell(re.findall(r"It happened: +(\S.*--reason '[^']*')", sent)[-1])]

        agent = self.agent
        self.open()
        self.begin([agent.shell(PAY)])
        agent.wait_for_payment()
        self.hang_up()
        self.open("--continue", "--fork-session", allowed="Read")
        sent = self.talk([agent.shell(PAY)], settle)
        self.assertIn("Other conversations in this project", sent[0])
        self.assertIn(DOUBT, sent[1])
        self.assertEqual((agent.read("payments"), agent.calls()[0]["decision"]["action"]), ("paid\n", "adopt"))
