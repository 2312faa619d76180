# How long one hook takes, from its start to its exit, in a new conversation and in one with 100,000 calls.
source "$(dirname "$0")/../lib.sh"
command -v python3 >/dev/null || apt_install python3
python3 scripts/bench/hooks.py "$TARGET/release/ledger" "$TARGET"
