# One call through each interface, with small and large results, beside bare SQLite.
source "$(dirname "$0")/../lib.sh"
command -v python3 >/dev/null || apt_install python3
LEDGER_BIN=$TARGET/release/ledger PYTHONPATH=$ROOT/python python3 -B scripts/bench/sizes.py "$TARGET"
