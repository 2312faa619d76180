"""An ordinary working day: 200 calls in four sittings, with a clean exit, a kill and a hang-up between them."""

import json
import signal

from harnesses import until

CALLS, EDITS = 200, 40
# Stands in for npm, which takes long to start. Its server lasts while the file `serving` does.
NPM = """#!/bin/sh
case "$*" in
"run dev") touch serving; while [ -e serving ]; do sleep 0.2; done ;;
test) grep -q 'line 3 edited' app.py ;;
esac
"""


def record_answers(agent):
    """Keeps a copy of all that the hooks say, which is every denial and all added context."""
    path = next(agent.project.glob(f".{agent.name}/*.json"))
    settings = json.loads(path.read_text())
    for groups in settings["hooks"].values():
        groups[0]["hooks"][0]["command"] += f" | tee -a {agent.root}/answers"
    path.write_text(json.dumps(settings))


def set_up(agent):
    (agent.root / "npm").write_text(NPM)
    (agent.root / "npm").chmod(0o755)
    agent.env["PATH"] = f"{agent.root}:{agent.env['PATH']}"
    # Codex's login shell takes its PATH from here.
    (agent.home / ".profile").write_text(f"PATH={agent.env['PATH']}\n")
    (agent.home / ".gitconfig").write_text("[user]\nname = Ana\nemail = ana@example.com\n")
    (agent.project / "app.py").write_text("".join(f"# line {n} as it was {'.' * 54}\n" for n in range(1000)))
    (agent.project / "check.sh").write_text("grep -q 'line 13 edited' app.py")
    record_answers(agent)


def task(agent, number):
    """24 calls, in the replies that a model might make of them."""
    shell, first = agent.shell, number * 5
    edits = [
        agent.edit("app.py", *(f"# line {n} {how} {'.' * 54}" for how in ("as it was", "edited")))
        for n in range(first, first + 5)
    ]
    looks = ["git status --short", f"sed -n {first + 1},+9p app.py", "which node", "git remote -v", "ps -o pid"]
    more = [f"awk 'NR=={first + 1}' app.py", "git --version", f"grep -c 'line {first} ' app.py", "wc -l app.py"]
    return [
        [agent.look("app.py"), *map(shell, looks)],
        *([edit] for edit in edits),
        [shell("npm install"), shell(f"mkdir -p notes && echo {number} >> notes/done"), *map(shell, more)],
        [shell("npm test"), shell("sh check.sh"), shell("git diff --stat")],
        [shell(f"git add app.py && git commit -qm 'task {number}'")],
        [shell("echo mail | dd of=mails oflag=append conv=notrunc"), shell("git log --oneline -3"), shell("ls")],
    ]


def work(agent):
    """Returns all that the hooks said."""
    set_up(agent)
    serving = agent.project / "serving"
    for sitting, stop in enumerate([None, signal.SIGKILL, signal.SIGHUP, None]):
        steps = [*task(agent, 2 * sitting), *task(agent, 2 * sitting + 1)]
        if stop is None:
            agent.talk(*steps, [agent.shell("date"), agent.shell("pwd")])
            continue
        waiting = agent.shell(f"sleep 9{sitting}; ls")
        agent.start(*steps, [agent.background("npm run dev")], [waiting])
        until("the server", lambda: serving.exists() or agent.process.poll() is not None)
        until(
            "the last call", lambda text=f"sleep 9{sitting}": agent.has_stored(text) and text in str(agent.calls()[-1])
        )
        agent.kill(stop)
        serving.unlink()
    return (agent.root / "answers").read_text()
