#!/usr/bin/env bash
# Builds the ledger, then interrupts one job and kills another, in a temporary folder.
source "$(dirname "$0")/lib.sh"
need_rust
cargo build --locked --quiet
PATH=$TARGET/debug:$PATH
unset "${!LEDGER_@}"
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
mkdir .ledger
# Each background job gets its own process group, as at a terminal.
set -m

title() { printf '\n\n=== %s\n' "$*"; }
show() { printf '\n$ %s\n' "$*"; "$@"; }
wait_for() { for _ in $(seq 600); do eval "$1" && return; sleep 0.05; done; echo "gave up waiting for: $1" >&2; exit 1; }
expect() { [ "$1" = "$2" ] || { echo "expected $2, got $1" >&2; exit 1; }; }

cat > job.sh <<'JOB'
set -e
ledger exec -- sleep 2
ledger exec -- sh -c 'echo written >> "$1"; sleep "$2"' sh "$1" "$2"
ledger exec -- ls
JOB

title "A job sleeps, writes a file and lists a folder. It gets Ctrl-C twice during the sleep."
show cat job.sh
printf '\n$ ledger run first -- sh job.sh first.txt 0\n'
ledger run first --goal "Write first.txt once" -- sh job.sh first.txt 0 &
wait_for 'ledger query --status running --format jsonl | grep -q sleep'
kill -INT -- "-$!"
kill -INT -- "-$!" 2>/dev/null || true
wait $! || true
show ledger resume first
expect "$(cat first.txt)" written
show cat .ledger/job_completion_*.md | tail -n 16

title "The same job is killed with SIGKILL halfway through its write."
ledger run second --goal "Write second.txt once" -- sh job.sh second.txt 60 &
wait_for 'test -s second.txt'
{ kill -KILL -- "-$!"; wait $! || true; } 2>/dev/null
status=0
show ledger resume second || status=$?
expect $status 75

title "This is what a model would be told."
show ledger packet second

title "The line is in the file, so the write is adopted, and the job goes on."
key=$(ledger query --job second --status in_doubt --format csv | tail -n 1 | cut -c 1-12)
show ledger resolve "$key" adopt --stdout '' --reason 'the line is in second.txt'
show ledger resume second
expect "$(cat second.txt)" written
show ledger query
show ledger verify
