# The conformance suite on a real PostgreSQL, then what is particular to that store.
source "$(dirname "$0")/../lib.sh"
need_rust
scripts/postgres-server.sh install
PATH=$PATH:/usr/sbin command -v pgbouncer >/dev/null || apt_install pgbouncer
command -v openssl >/dev/null || apt_install openssl

server=$(scripts/postgres-server.sh create max_connections=300)
trap 'scripts/postgres-server.sh remove "$server"' EXIT

TEST_LEDGER_DB=$(cat "$server/socket") cargo test --locked --test rules
TEST_LEDGER_DB=$(cat "$server/socket") cargo test --locked --test library nonblocking
TEST_POSTGRES=$server cargo test --locked --test postgres -- --ignored
