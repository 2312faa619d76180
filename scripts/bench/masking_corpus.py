"""Measures masking on third-party text. Usage: masking_corpus.py LEDGER FOLDER [--list tuning|plain]

FOLDER holds the unpacked wheels that masking-corpus.sh names. `--list` prints the misses of the half that may be tuned
to, or an even sample of the changed lines.
"""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from rig import ENVIRONMENT, Peer

BATCH = 50
SAMPLE = 100


def is_held_out(name: str) -> bool:
    return hashlib.sha256(name.encode()).digest()[0] % 2 == 1


def masked(ledger: str, texts: list[str]) -> list[str]:
    """Each text as a reader is shown it, after it was a call's argument."""
    with tempfile.TemporaryDirectory() as folder:
        peer = Peer([ledger, "rpc"], Path(folder))
        run_id = peer.ask("run.start", {"job": "corpus"})["run_id"]
        shown = []
        for start in range(0, len(texts), BATCH):
            call = {"run_id": run_id, "tool": "t", "effect": "read", "args": [{"v": t} for t in texts[start:][:BATCH]]}
            key = peer.ask("call.begin", call)["idempotency_key"]
            shown += [item["v"] for item in peer.ask("call.get", {"idempotency_key": key})["call"]["args"]]
        peer.process.communicate()
        return shown


def examples(folder: Path) -> Iterator[tuple[str, str, str]]:
    """Each rule's examples, with their issuer and the secret that the rule's own pattern captures."""
    scanner = folder / "kingfisher/bin/kingfisher"
    scanner.chmod(0o755)
    listing = subprocess.check_output([scanner, "rules", "list", "--no-update-check", "-f", "json"], env=ENVIRONMENT)
    warnings.simplefilter("ignore")
    for rule in json.loads(listing):
        try:
            pattern = re.compile(rule["pattern"])
        except re.error:
            continue
        # The hidden rules find the names and hosts that go with a secret.
        for example in rule["examples"] if rule["visible"] else []:
            # Of several unnamed groups, nothing says which is the secret.
            group = pattern.groupindex.get("TOKEN", 1 if pattern.groups == 1 else None)
            if group and (found := pattern.search(example)) and found[group]:
                yield rule["id"].split(".")[1], example, found[group]


def main(ledger: str, folder: Path, listing: str) -> None:
    cases = list(examples(folder))
    results = zip(cases, masked(ledger, [example for _, example, _ in cases]), strict=True)
    judged = [
        (issuer, text, text.strip() == secret.strip(), secret in shown) for (issuer, text, secret), shown in results
    ]
    print("| Examples of secrets | Examples | Missed |\n|---|---:|---:|")
    for half, held_out in [("Held out", True), ("Tuned to", False)]:
        for form, bare in [("in context", False), ("the token alone", True)]:
            misses = [missed for issuer, _, alone, missed in judged if (is_held_out(issuer), alone) == (held_out, bare)]
            print(f"| {half}, {form} | {len(misses)} | {sum(misses)} ({sum(misses) / len(misses):.1%}) |")
    if listing == "tuning":
        print(*(repr(text[:170]) for issuer, text, _, missed in judged if missed and not is_held_out(issuer)), sep="\n")

    print("\n| Ordinary text | Lines | Changed |\n|---|---:|---:|")
    for title, pattern in [("AWS CLI examples", "awscli/examples/*/*.rst"), ("Django's source", "django/**/*.py")]:
        for half, held_out in [("held out", True), ("tuned to", False)]:
            paths = [it for it in sorted(folder.glob(pattern)) if is_held_out(it.parent.name) == held_out]
            texts = [path.read_text(errors="replace") for path in paths]
            lines = sum(bool(line.strip()) for text in texts for line in text.splitlines())
            changed = []
            for text, shown in zip(texts, masked(ledger, texts), strict=True):
                kept = set(shown.splitlines())
                changed += [line.strip() for line in text.splitlines() if line not in kept]
            print(f"| {title}, {half} | {lines:,} | {len(changed)} ({len(changed) / lines:.2%}) |")
            if listing == ("plain" if held_out else "tuning"):
                print(*(line[:130] for line in changed[:: len(changed) // SAMPLE + 1]), sep="\n")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]).resolve(), sys.argv[-1])
