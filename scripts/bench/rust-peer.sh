# The Rust API interleaved with agent-effects, each on its default SQLite settings.
source "$(dirname "$0")/../lib.sh"
cargo build --locked --quiet --release --manifest-path scripts/bench/agent-effects/Cargo.toml --target-dir "$TOOLS/agent-effects"
folder=$(mktemp -d "$TARGET/bench-XXXXXX")
trap 'rm -rf "$folder"' EXIT
peer=$TOOLS/agent-effects/release/agent-effects-peer
for round in 1 2 3 4 5; do
    ours=$("$TARGET/release/examples/bench-core" "$folder" ledger 2000)
    theirs=$("$peer" "$folder/$round.db" 1000)
    echo "$((ours * 100 / theirs)) $ours $theirs"
done | sort -n | awk 'NR == 3 { printf "| Work | tool-ledger | agent-effects | Ratio |\n|---|---|---|---|\n| One job, calls/s | %d | %d | %.1fx |\n", $2, $3, $1 / 100 }'
{ "$peer" "$folder/killed.db" write-and-die >"$folder/effects"; } 2>/dev/null || true
timeout 120 "$peer" "$folder/killed.db" write >>"$folder/effects"
echo
echo "agent-effects, resumed after \`kill -9\` inside a write: $(grep -c written "$folder/effects") write(s)."
