# How soon a waiter wakes, and what waiters cost a busy ledger.
source "$(dirname "$0")/../lib.sh"
scripts/postgres-server.sh install
folder=$(mktemp -d "$TARGET/bench-XXXXXX")
server=$(scripts/postgres-server.sh create)
trap 'rm -rf "$folder"; scripts/postgres-server.sh remove "$server"' EXIT
python3 -B scripts/bench/waits.py "$TARGET/release/ledger" "$folder" "$(cat "$server/tcp")"
