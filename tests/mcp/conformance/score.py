"""Scores the client scenarios that each revision requires, without the proxy and with it.

Usage: score.py SUITE_FOLDER [SCENARIO…]. It fails if the proxy does worse in any.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
SUITE, WANTED = Path(sys.argv[1]), sys.argv[2:]


def checks(revision: str, scenario: str, way: str) -> list[dict[str, str]]:
    with tempfile.TemporaryDirectory() as home:
        client = shlex.join([sys.executable, str(HERE / "client.py"), way])
        command = ["node", "--require", str(HERE.parent / "sdk/loopback.cjs"), str(SUITE / "dist/index.js"), "client"]
        command += ["--command", client, "--scenario", scenario, "--spec-version", revision, "-o", home]
        done = subprocess.run(command, cwd=home, env={"PATH": os.environ["PATH"], "HOME": home}, capture_output=True)
        found: list[dict[str, str]] = json.loads(next(Path(home).rglob("checks.json")).read_text())
        if done.returncode:
            found.append({"id": "exit", "status": "FAILURE", "errorMessage": done.stderr.decode()[-1500:]})
        return found


def main() -> None:
    is_worse = False
    for requirements in sorted((SUITE / "requirements").glob("*.yaml")):
        required = re.split(r"^\w+:", requirements.read_text().split("\nclient:")[1], flags=re.MULTILINE)[0]
        scenarios = [name for name in re.findall(r"^ +- (\S+)", required, re.MULTILINE) if not WANTED or name in WANTED]
        passed: Counter[str] = Counter()
        for scenario in scenarios:
            faults = {}
            for way in ("direct", "proxy"):
                found = checks(requirements.stem, scenario, way)
                faults[way] = [check for check in found if check["status"] in ("FAILURE", "WARNING")]
                passed.update({way: not faults[way], f"{way} checks": sum(c["status"] == "SUCCESS" for c in found)})
                for check in faults[way]:
                    print(requirements.stem, scenario, way, check["id"], check.get("errorMessage", ""), flush=True)
            is_worse |= len(faults["proxy"]) > len(faults["direct"])
        print(f"{requirements.stem}: of {len(scenarios)} scenarios, passed: {dict(passed)}", flush=True)
    sys.exit(is_worse)


main()
