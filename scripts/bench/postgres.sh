#!/usr/bin/env bash
# 32 jobs on one PostgreSQL server: `ledger serve` against DBOS.
source "$(dirname "$0")/../lib.sh"
scripts/postgres-server.sh install
python_env bench-postgres dbos==3.9.0

server=$(scripts/postgres-server.sh create)
trap 'scripts/postgres-server.sh remove "$server"' EXIT
python scripts/bench/postgres.py "$TARGET/release/ledger" "$(cat "$server/tcp")" "$@"
