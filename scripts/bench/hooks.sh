# What the hooks add to a call of the real Claude Code, and how long one takes from its start to its exit.
source "$(dirname "$0")/../lib.sh"
source scripts/harnesses.sh
"${isolated[@]}" python3 scripts/bench/hooks.py "$TARGET/release/ledger" "$TARGET" "$TOOLS/harnesses/node_modules"
