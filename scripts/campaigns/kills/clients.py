"""One attempt at a job, through each interface. It runs in a process of its own, in the lane's folder.

A job leaves two files outside the ledger. JOB.effects has `STEP NONCE` for each execution of a write.
JOB.acks has a line for each thing that the ledger acknowledged: a run, a result or a decision.
"""

import encodings.idna  # noqa: F401 - else each forked client would import it anew
import http.client
import json
import os
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tool_ledger

#: Written to stdout by each execution, so that a kill can be aimed at any speed.
TICK = b"\x01"
EXIT_TRY_AGAIN = 75
MAX_RETRIES = 1_000_000
STRANDS = ["mail", "pay", "push"]
STEPS_OF_STRAND = 6
STEPS_OF_SCRIPT = 4

FILES = {
    "job.sh": f"""set -e
echo "run $LEDGER_RUN_ID" >> $LEDGER_JOB.acks
exec 3>&1
for step in {" ".join(f"step-{number}" for number in range(STEPS_OF_SCRIPT))}; do
    result=$("$LEDGER_BIN" exec --effect once --tool pay -- sh pay.sh $LEDGER_JOB $step)
    echo "result $step $result" >> $LEDGER_JOB.acks
done
""",
    "pay.sh": r"""printf '\001' >&3
echo "$2 $$" >> $1.effects
echo $$
""",
    "probe.sh": r"""set -- $(sed 's/.*"pay.sh","\([^"]*\)","\([^"]*\)".*/\1 \2/')
while read -r step nonce; do
    if [ $step = $2 ]; then printf 'yes\nadopted-%s\n' $nonce; exit; fi
done < $1.effects
echo no
""",
    "ledger.toml": '[[rule]]\ncommand = "sh pay.sh *"\nprobe = "sh probe.sh"\nsettle_s = 0\n',
}


def steps_of(interface: str) -> list[str]:
    if interface == "command line":
        return [f"step-{number}" for number in range(STEPS_OF_SCRIPT)]
    return [f"{strand}-{number}" for strand in STRANDS for number in range(STEPS_OF_STRAND)]


def note(path: str, *words: str) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(f"{' '.join(words)}\n".encode())


def lines_of(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines()]


def write(job: str, step: str) -> str:
    os.write(1, TICK)
    nonce = uuid.uuid4().hex
    note(f"{job}.effects", step, nonce)
    return nonce


def work(job: str, run_id: str, ask: Callable[..., Any], call: Callable[[str, str], str]) -> None:
    """Settles what is in doubt as an operator would, by looking outside; then makes the calls."""
    note(f"{job}.acks", "run", run_id)
    happened = dict((step, nonce) for step, nonce in lines_of(Path(f"{job}.effects")))
    for held in ask("call.query", job=job, status="in_doubt")["calls"]:
        step, key = held["args"]["step"], held["idempotency_key"]
        action = {"action": "adopt", "result": f"adopted-{happened[step]}"} if step in happened else {"action": "rerun"}
        reason = uuid.uuid4().hex
        ask("call.resolve", idempotency_key=key, reason=reason, **action)
        note(f"{job}.acks", "decision", reason)

    def follow(strand: str) -> None:
        for step in (f"{strand}-{number}" for number in range(STEPS_OF_STRAND)):
            note(f"{job}.acks", "result", step, call(strand, step))

    with ThreadPoolExecutor(len(STRANDS)) as threads:
        list(threads.map(follow, STRANDS))


def by_command_line(job: str) -> None:
    binary = os.environ["LEDGER_BIN"]
    os.execv(binary, [binary, "run", job, "--if-done=skip", f"--max-retries={MAX_RETRIES}", "--", "sh", "job.sh"])


def by_python(job: str) -> None:
    tools = {strand: tool_ledger.tool(write, name=strand) for strand in STRANDS}
    with tool_ledger.Ledger() as ledger:
        try:
            with ledger.run(job, if_done="skip", max_retries=MAX_RETRIES) as run:
                work(job, run.run_id, ledger.request, lambda strand, step: tools[strand](job, step))
        except tool_ledger.LedgerError as error:
            give_way(error.code)
            raise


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
            except (OSError, http.client.HTTPException):
                own.connection.close()
                time.sleep(0.02)
                continue
            if response.status == 200:
                return answer
            give_way(answer["code"])
            raise RuntimeError(answer)

    def call(strand: str, step: str) -> str:
        begun = ask("call.begin", run_id=run_id, tool=strand, args={"step": step})
        if begun["verdict"] == "replay":
            return str(begun["result"])
        assert begun["verdict"] == "execute", begun
        result = write(job, step)
        ask("call.finish", run_id=run_id, idempotency_key=begun["idempotency_key"], status="succeeded", result=result)
        return result

    run_id = ask("run.start", job=job, takeover=True, if_done="skip", max_retries=MAX_RETRIES)["run_id"]
    work(job, run_id, ask, call)
    ask("run.end", run_id=run_id, status="succeeded")


BY_INTERFACE = {"command line": by_command_line, "Python": by_python, "HTTP": by_http}
