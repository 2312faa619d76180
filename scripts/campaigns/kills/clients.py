"""One attempt at a job, through each interface. It runs in a process of its own, in the lane's folder.

A job leaves three files outside the ledger. JOB.effects is the provider's: `STEP NONCE` for each write that it made.
JOB.acks has a line for each thing that the ledger acknowledged: a run, a result or a decision.
JOB.failures has the step of each error that failed a run.
"""

import encodings.idna  # noqa: F401 - else each forked client would import it anew
import http.client
import json
import os
import threading
import time
import urllib.request
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tool_ledger

#: Written to stdout by each execution, so that a kill can be aimed at any speed.
TICK = b"\x01"
#: The same, by a command that did not get its provider's reply.
LOST = b"\x02"
#: What a tool raises then.
PROVIDER_ERRORS = (OSError, http.client.HTTPException, ValueError)
PATIENCE_S = 0.5
EXIT_TRY_AGAIN = 75
MAX_RETRIES = 1_000_000
#: Each with its effect. After an error the last fails the job, and the others simply try again.
STRANDS = {"mail": "write", "pay": "once", "push": "write"}
TRIES = {"mail": 50, "pay": 50, "push": 1}
STEPS_OF_STRAND = 6
#: Each is named after its effect.
STEPS_OF_SCRIPT = ["once-0", "write-1", "once-2", "write-3"]
CURL = "curl -q --silent --show-error --fail --noproxy '*'"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))

FILES = {
    "job.sh": f"""set -e
echo "run $LEDGER_RUN_ID" >> $LEDGER_JOB.acks
exec 3>&1
for step in {" ".join(STEPS_OF_SCRIPT)}; do
    result=$("$LEDGER_BIN" exec --effect ${{step%-*}} --tool pay -- sh pay.sh $LEDGER_JOB $step)
    echo "result $step $result" >> $LEDGER_JOB.acks
done
""",
    "pay.sh": rf"""printf '\001' >&3
lost() {{ printf '\002' >&3; exit $1; }}
reply=$({CURL} --max-time {PATIENCE_S} -X POST $PROVIDER/$1/$2) || lost $?
nonce=${{reply#\"}}
[ "$nonce" != "$reply" ] || lost 1
echo ${{nonce%\"}}
""",
    "probe.sh": rf"""set -e
reply=$({CURL} $PROVIDER/$(sed 's|.*"pay.sh","\([^"]*\)","\([^"]*\)".*|\1/\2|'))
nonce=${{reply#\"}}
if [ $reply = null ]; then echo no; else printf 'yes\nadopted-%s\n' ${{nonce%\"}}; fi
""",
    "ledger.toml": '[[rule]]\ncommand = "sh pay.sh *"\nprobe = "sh probe.sh"\nsettle_s = 0\n',
}


def steps_of(interface: str) -> list[str]:
    if interface == "command line":
        return STEPS_OF_SCRIPT
    return [f"{strand}-{number}" for strand in STRANDS for number in range(STEPS_OF_STRAND)]


def note(path: str, *words: str) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(f"{' '.join(words)}\n".encode())


def lines_of(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines()]


def ask_provider(verb: str, job: str, step: str, timeout: float | None) -> Any:
    request = urllib.request.Request(f"{os.environ['PROVIDER']}/{job}/{step}", method=verb)
    with OPENER.open(request, timeout=timeout) as reply:
        return json.load(reply)


def write(job: str, step: str) -> str:
    os.write(1, TICK)
    return str(ask_provider("POST", job, step, PATIENCE_S))


def work(job: str, run_id: str, ask: Callable[..., Any], call: Callable[[str, str], str]) -> None:
    """Makes the calls. What the ledger holds, it settles as an operator would, by asking the provider."""
    note(f"{job}.acks", "run", run_id)

    def settle(step: str, key: str) -> None:
        nonce, reason = ask_provider("GET", job, step, None), uuid.uuid4().hex
        action = {"action": "adopt", "result": f"adopted-{nonce}"} if nonce else {"action": "rerun"}
        ask("call.resolve", idempotency_key=key, reason=reason, **action)
        note(f"{job}.acks", "decision", reason)

    def persist(strand: str, step: str, tries: int) -> str:
        """Only the ledger keeps this from writing twice."""
        try:
            return call(strand, step)
        except tool_ledger.Held as held:
            assert held.reason == "in_doubt", held
            settle(step, held.idempotency_key)
        except PROVIDER_ERRORS:
            if (tries := tries - 1) == 0:
                note(f"{job}.failures", step)
                raise
        return persist(strand, step, tries)

    def follow(strand: str) -> None:
        for step in (f"{strand}-{number}" for number in range(STEPS_OF_STRAND)):
            note(f"{job}.acks", "result", step, persist(strand, step, TRIES[strand]))

    for held in ask("call.query", job=job, status="in_doubt")["calls"]:
        settle(held["args"]["step"], held["idempotency_key"])
    # A failure counts as handled once another strand has begun a write, and then fails every resume by its replay.
    failures = lines_of(Path(f"{job}.failures"))
    for failed in ask("call.query", job=job, unproven=True)["calls"] if failures else []:
        if failures.count([failed["args"]["step"]]) > 1:
            settle(failed["args"]["step"], failed["idempotency_key"])
    with ThreadPoolExecutor(len(STRANDS)) as threads:
        list(threads.map(follow, STRANDS))


def by_command_line(job: str) -> None:
    binary = os.environ["LEDGER_BIN"]
    os.execv(binary, [binary, "run", job, "--if-done=skip", f"--max-retries={MAX_RETRIES}", "--", "sh", "job.sh"])


def by_python(job: str) -> None:
    tools = {strand: tool_ledger.tool(write, name=strand, effect=effect) for strand, effect in STRANDS.items()}
    with tool_ledger.Ledger() as ledger:
        try:
            with ledger.run(job, if_done="skip", max_retries=MAX_RETRIES) as run:
                work(job, run.run_id, ledger.request, lambda strand, step: tools[strand](job, step))
        except tool_ledger.LedgerError as error:
            give_way(error.code)
            raise
        except PROVIDER_ERRORS:
            os._exit(EXIT_TRY_AGAIN)


def give_way(code: str) -> None:
    """What a killed client had sent may arrive late, and cross the next attempt's start or decision."""
    if code in ("run_live", "run_not_live", "wrong_status"):
        os._exit(EXIT_TRY_AGAIN)


def by_http(job: str) -> None:
    own = threading.local()
    headers = {"authorization": f"Bearer {os.environ['LEDGER_TOKEN']}", "content-type": "application/json"}

    def ask(method: str, **params: Any) -> Any:
        body = json.dumps({**params, "request_id": uuid.uuid4().hex}).encode()
        if not hasattr(own, "connection"):
            own.connection = http.client.HTTPConnection(os.environ["LEDGER_DB"].removeprefix("http://"))
        while True:
            try:
                own.connection.request("POST", f"/v1/{method}", body, headers)
                response = own.connection.getresponse()
                answer = json.load(response)
            except (OSError, http.client.HTTPException, json.JSONDecodeError):
                own.connection.close()
                time.sleep(0.02)
                continue
            if response.status == 200:
                return answer
            give_way(answer["code"])
            raise RuntimeError(answer)

    def call(strand: str, step: str) -> str:
        begun = ask("call.begin", run_id=run_id, tool=strand, effect=STRANDS[strand], args={"step": step})
        key = begun["idempotency_key"]
        if begun["verdict"] == "hold":
            raise tool_ledger.Held(begun["reason"], begun["message"], key)
        if begun["verdict"] == "replay":
            if begun["status"] == "failed":
                raise ValueError(begun["error"])
            return str(begun["result"])
        try:
            result = write(job, step)
        except PROVIDER_ERRORS as error:
            classes = [kind.__name__ for kind in type(error).__mro__]
            seen = {"classes": classes, "http_status": getattr(error, "status", None), "text": str(error)}
            ask("call.finish", run_id=run_id, idempotency_key=key, observed=seen, error=str(error))
            raise
        ask("call.finish", run_id=run_id, idempotency_key=key, status="succeeded", result=result)
        return result

    run_id = ask("run.start", job=job, takeover=True, if_done="skip", max_retries=MAX_RETRIES)["run_id"]
    try:
        work(job, run_id, ask, call)
    except PROVIDER_ERRORS:
        ask("run.end", run_id=run_id, status="failed")
        os._exit(EXIT_TRY_AGAIN)
    ask("run.end", run_id=run_id, status="succeeded")


BY_INTERFACE = {"command line": by_command_line, "Python": by_python, "HTTP": by_http}
