"""Runs the examples of the manual from its own text.

Each `##` section runs in an empty folder, after the blocks that come before the first section. A block whose first line
is a comment with a file's name is written to that file. In a `console` block, the lines after a `$ command` are its
whole stdout, with `…` for any text. It must succeed, unless it ends in `# exit N` or `# killed`.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/hooks/clis"))
from scripted import Call, Model  # noqa: E402

PAGES = ["start.md", "examples.md"]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAYMENT = Call("Bash", {"command": "echo ana >> payments; sleep 5"})


def sections():
    for page in PAGES:
        preamble, *rest = re.split(r"^## ", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
        for section in rest:
            yield pytest.param(BLOCK.findall(preamble + section), id=f"{page}: {section.splitlines()[0]}")


def steps(blocks):
    """Each command with its stdout and its exit status."""
    for language, text in blocks:
        if language != "console":
            name = re.match(r"(?:#|//) (\S+)\n", text)[1]
            yield f"printf %s {shlex.quote(text)} > {name}", "", 0
            continue
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, _, stdout = step.partition("\n")
            exits = re.search(r"# exit (\d+)$", command)
            yield command, stdout, 137 if command.endswith("# killed") else int(exits[1]) if exits else 0


@pytest.fixture
def environment(tmp_path):
    """With a scripted model for the coding agent, which asks for the payment again after the crash."""
    model = Model()
    model.steps = [[PAYMENT], [PAYMENT]]
    (tmp_path / "project/.ledger").mkdir(parents=True)
    (tmp_path / "node_modules").symlink_to(os.environ["TEST_NODE_MODULES"])
    yield {
        **{name: os.environ[name] for name in ["PATH", "PYTHONPATH", "LEDGER_BIN"]},
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "SHELL": "/bin/bash",
        "PYTHONDONTWRITEBYTECODE": "1",
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    model.shutdown()
    model.server_close()
    assert len(model.steps) != 1, "the agent was started, but not resumed"


@pytest.mark.parametrize("blocks", list(sections()))
def test_a_section_does_what_it_shows(blocks, environment, tmp_path):
    shown, mark = list(steps(blocks)), uuid.uuid4().hex
    # As at a terminal, each job gets a process group of its own.
    script = "set -m; trap 'kill -9 $(jobs -p) 2> /dev/null' EXIT\n"
    script += "".join(f"{command}\necho {mark} $?\n" for command, _, _ in shown)
    with open(tmp_path / "stdout", "w") as stdout:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=tmp_path / "project",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            start_new_session=True,
        )
    with contextlib.suppress(subprocess.TimeoutExpired):
        shell.wait(180)
    shell.send_signal(signal.SIGTERM)
    shell.wait()

    ran = re.findall(f"(.*?){mark} (\\d+)\n", (tmp_path / "stdout").read_text(), re.DOTALL)
    for (command, expected, status), (printed, exited) in zip(shown, ran, strict=True):
        pattern = ".*".join(map(re.escape, expected.split("…\n")))
        assert (int(exited), bool(re.fullmatch(pattern, printed, re.DOTALL))) == (status, True), (
            f"$ {command}\n{printed}"
        )
