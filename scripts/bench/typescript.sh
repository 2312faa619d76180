# The ledger from TypeScript, side by side with the SDKs of DBOS and Restate.
source "$(dirname "$0")/../lib.sh"
source scripts/node.sh
need_node
scripts/postgres-server.sh install
node_env bench-typescript scripts/bench/typescript_peers

# On the disk that holds PostgreSQL's data, so that all pay the same for a sync.
work=$(mktemp -d /var/tmp/ledger-bench.XXXXXX)
server=$(scripts/postgres-server.sh create)
trap 'scripts/postgres-server.sh remove "$server"; rm -rf "$work"' EXIT
install_package "${BINARY:-$TARGET/release/ledger}" "$work"
ln -s "$TOOLS"/bench-typescript/node_modules/@{dbos-inc,restatedev} "$work/project/node_modules"
cp scripts/bench/typescript_peers/*.js "$work/project"
python3 -B scripts/bench/typescript_compare.py "$TOOLS" "$work/project" "$(cat "$server/socket")" "${ROUNDS:-3}"
