"""Private copies of the three CLIs, each with a cleared environment, a fresh home and a dummy key."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from scripted import Call, Model

LEDGER = os.environ["TEST_LEDGER"]
MODULES = Path(os.environ["TEST_NODE_MODULES"])
NODE = shutil.which("node")
LIMIT_S = 240
# With this model, Codex calls its tools from a script.
SCRIPTING = ["-m", "gpt-6.3-astra"]

# A suite that was started with `&` ignores SIGINT. The CLIs would inherit that, but they do not inherit a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)


def until(what, condition):
    deadline = time.monotonic() + LIMIT_S
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return found


class Agent:
    """One conversation in a new project. `ledger` is not on its PATH."""

    name: str

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="ledger-hooks-")).resolve()
        self.home, self.project = self.root / "home", self.root / "project"
        self.model, self.process = Model(), None
        for folder in (self.home / f".{self.name}", self.project / ".ledger", self.root / "tmp"):
            folder.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": f"{Path(NODE).parent}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "DO_NOT_TRACK": "1",
        }
        self.configure()
        subprocess.run(["git", "init", "-q"], cwd=self.project, env=self.env, check=True)
        self.ledger("hook", "install", self.name)

    def close(self):
        if self.process and self.process.poll() is None:
            self.kill()
        self.model.shutdown()
        self.model.server_close()
        shutil.rmtree(self.root, ignore_errors=True)

    def ledger(self, *args):
        done = subprocess.run([LEDGER, *args], cwd=self.project, env=self.env, check=True, stdout=subprocess.PIPE)
        return done.stdout.decode()

    def job(self):
        """The latest conversation's job, or None before its first event."""
        jobs = json.loads(self.ledger("status", "--format", "json"))["jobs"]
        jobs = [job for job in jobs if job["job"].startswith(f"{self.name}-")]
        return json.loads(self.ledger("status", jobs[0]["job"], "--format", "json")) if jobs else None

    def calls(self):
        return json.loads(self.ledger("query", "--format", "json"))["calls"]

    def read(self, name):
        path = self.project / name
        return path.read_text() if path.exists() else ""

    def start(self, *steps, prompt="go on", options=(), anew=False):
        """Starts a conversation, or resumes the latest by the id that the ledger has stored."""
        job = None if anew else self.job()
        self.model.steps, self.model.sent = list(steps), []
        with open(self.root / "log", "ab") as log:
            self.process = subprocess.Popen(
                self.argv(prompt, job and job["runs"][0]["provider_session_id"], list(options)),
                cwd=self.project,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def talk(self, *steps, **how):
        """One whole turn. Returns what the model was sent, request by request."""
        self.start(*steps, **how)
        assert self.process.wait(LIMIT_S) == 0 and not self.model.steps, (self.root / "log").read_text()
        return self.model.sent

    def has_stored(self, *texts):
        """Whether one record of a transcript holds all the texts."""
        records = (line for path in self.home.rglob("*.jsonl") for line in path.read_text(errors="replace").split("\n"))
        return any(all(text in record for text in texts) for record in records)

    def wait_for_payment(self):
        """Until the command is in its last part, and the harness has stored that it was called."""
        until("the payment", lambda: (self.project / "waiting").exists() or self.process.poll() is not None)
        assert self.read("payments"), (self.root / "log").read_text()
        until("the transcript", lambda: self.has_stored("payments"))

    def kill(self, how=signal.SIGKILL):
        """Its launcher too. Commands have process groups of their own."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, how)
        self.process.wait(LIMIT_S)
        until("the run to end", lambda: (job := self.job()) is None or job["status"] != "running")


class Claude(Agent):
    name = "claude"

    def configure(self):
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def program(self):
        return min(MODULES.glob("@anthropic-ai/claude-code-*/claude"), key=lambda path: len(str(path)))

    def argv(self, prompt, session, options):
        resume = ["--resume", session] if session else []
        allowed = options or ["--allowedTools", "Bash", "Edit"]
        return [self.program(), "-p", prompt, "--permission-mode", "default", *resume, *allowed]

    def wait_for_payment(self):
        super().wait_for_payment()
        # It notes a call's start at once, but writes the messages later. Without them there is nothing to resume.
        until("the conversation", lambda: self.has_stored('"type":"assistant"', '"isSidechain":false'))
        until("the call's message", lambda: self.has_stored('"type":"assistant"', "payments"))

    def shell(self, command, **more):
        return Call("Bash", {"command": command, "description": f"step {next(self.model.ids)}", **more})

    def background(self, command):
        return self.shell(command, run_in_background=True)

    def look(self, name):
        return Call("Read", {"file_path": str(self.project / name)})

    def edit(self, name, old, new):
        return Call("Edit", {"file_path": str(self.project / name), "old_string": old, "new_string": new})

    def add_mail_server(self, command, args, to="ana"):
        """Returns the call of its tool, and the options with which the harness may make it."""
        config = json.dumps({"mcpServers": {"mail": {"command": command, "args": args}}})
        return Call("mcp__mail__send", {"to": to}), ["--mcp-config", config, "--allowedTools", "mcp__mail__send"]


class Codex(Agent):
    name = "codex"

    def configure(self):
        self.env["MODEL_KEY"] = "dummy"
        (self.home / ".codex/config.toml").write_text(f"""
            model = "gpt-5.5"
            model_provider = "scripted"
            sandbox_mode = "danger-full-access"
            check_for_update_on_startup = false
            analytics.enabled = false
            features.plugins = false
            projects."{self.project}".trust_level = "trusted"
            [model_providers.scripted]
            name = "scripted"
            base_url = "{self.model.url}"
            env_key = "MODEL_KEY"
            wire_api = "responses"
        """)

    def argv(self, prompt, session, options):
        resume = ["resume", session] if session else []
        program = MODULES / "@openai/codex/bin/codex.js"
        return [NODE, program, "exec", "--dangerously-bypass-hook-trust", *options, *resume, prompt]

    def shell(self, command, **more):
        return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000, **more})

    def background(self, command):
        return self.shell(command, yield_time_ms=250)

    def look(self, name):
        return self.shell(f"head {name}")

    def edit(self, name, old, new):
        return Call("apply_patch", f"*** Begin Patch\n*** Update File: {name}\n@@\n-{old}\n+{new}\n*** End Patch\n")

    def add_mail_server(self, command, args, to="ana"):
        with open(self.home / ".codex/config.toml", "a") as config:
            config.write(f"""
                [mcp_servers.mail]
                command = {json.dumps(command)}
                args = {json.dumps(args)}
                required = true
                startup_timeout_sec = {LIMIT_S}
                default_tools_approval_mode = "approve"
            """)
        return Call("exec", f"await tools.mcp__mail__send({{to: {to!r}}})"), SCRIPTING


class Gemini(Agent):
    name = "gemini"

    def configure(self):
        self.env |= {
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            # Without it the launcher starts a second Node, which only takes longer.
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }
        self.settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        self.add_settings()

    def add_settings(self, **more):
        (self.home / ".gemini/settings.json").write_text(json.dumps(self.settings | more))

    def argv(self, prompt, session, options):
        resume = ["--resume", session] if session else []
        program = (MODULES / ".bin/gemini").resolve()
        return [NODE, program, "-m", "gemini-2.5-flash", "-p", prompt, "--yolo", *resume, *options]

    def shell(self, command, **more):
        return Call("run_shell_command", {"command": command, "description": f"step {next(self.model.ids)}", **more})

    def background(self, command):
        return self.shell(command, is_background=True)

    def look(self, name):
        return Call("read_file", {"file_path": name})

    def edit(self, name, old, new):
        return Call("replace", {"file_path": name, "old_string": old, "new_string": new, "instruction": f"say {new}"})

    def add_mail_server(self, command, args, to="ana"):
        self.add_settings(mcpServers={"mail": {"command": command, "args": args}})
        return Call("mcp_mail_send", {"to": to, "wait_for_previous": True}), []
