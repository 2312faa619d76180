# What `ledger mcp` adds to a tool call.
source "$(dirname "$0")/../lib.sh"
command -v python3 >/dev/null || apt_install python3
python3 scripts/bench/mcp_latency.py "$TARGET/release/ledger" "$TARGET"
