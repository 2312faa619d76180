# A ledger-wide key with 1,000,000 stored, and the inbox and the jobs to recover among 100,000 jobs.
source "$(dirname "$0")/../lib.sh"
scripts/postgres-server.sh install
folder=$(mktemp -d "$TARGET/bench-XXXXXX")
server=$(scripts/postgres-server.sh create)
trap 'rm -rf "$folder"; scripts/postgres-server.sh remove "$server"' EXIT
bench() { "$TARGET/release/examples/bench-core" "$folder" "$@"; }
create() { (cd "$folder" && "$TARGET/release/ledger" --db "$1" run first -- true); }

# Only the index of keys matters to a new one, so these have no calls behind them.
create "$folder/keys.db"
python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])' "$folder/keys.db" \
    'WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000000)
     INSERT INTO shared_keys SELECT randomblob(16), (1 << 32) + i FROM n'
postgres=$(cat "$server/tcp")
create "$postgres"
psql -Xq "$postgres" -c "INSERT INTO shared_keys SELECT decode(md5(i::text), 'hex'), (1::bigint << 32) + i
                         FROM generate_series(1, 1000000) i" -c 'VACUUM ANALYZE shared_keys' -c CHECKPOINT

printf '| Work | Figure |\n|---|---|\n'
echo "| A ledger-wide key, 1,000,000 stored, SQLite | $(bench keys "$folder/keys.db") |"
echo "| A ledger-wide key, 1,000,000 stored, PostgreSQL | $(bench keys "$postgres") |"
echo "| 100,000 jobs, SQLite | $(bench jobs "$folder/jobs.db" 100000) |"
