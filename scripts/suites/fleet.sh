# Notices, `ledger watch`, the gauges, and 200 jobs under random kills: on SQLite and on PostgreSQL.
source "$(dirname "$0")/../lib.sh"
need_rust
scripts/postgres-server.sh install
python_env fleet standardwebhooks==1.4.2 pytest==9.2.0
cargo build --locked --quiet

server=$(scripts/postgres-server.sh create)
trap 'scripts/postgres-server.sh remove "$server"' EXIT
LEDGER=$TARGET/debug/ledger TEST_POSTGRES=$(cat "$server/socket") python -m pytest --quiet -p no:cacheprovider tests/fleet "$@"
