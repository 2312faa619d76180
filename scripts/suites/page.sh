# The page, in real Chromium, against a real `ledger serve`: on SQLite, and on PostgreSQL behind nginx with TLS.
source "$(dirname "$0")/../lib.sh"
need_rust
need_browser
scripts/postgres-server.sh install
[ -x /usr/sbin/nginx ] || command -v nginx >/dev/null || apt_install --no-install-recommends nginx-light
command -v openssl >/dev/null || apt_install openssl
cargo build --locked
export LEDGER_BIN=$TARGET/debug/ledger

server=$(scripts/postgres-server.sh create fsync=off)
trap 'wait; scripts/postgres-server.sh remove "$server"' EXIT
# Side by side, since much of either pass is waiting.
pytest -q tests/page "$@" &
TEST_LEDGER_DB=$(cat "$server/socket") TEST_TLS_PROXY=1 pytest -q tests/page -k "not a_large_job" "$@"
wait $!
