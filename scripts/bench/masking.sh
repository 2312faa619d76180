# A masked `ledger query` beside one with --reveal.
source "$(dirname "$0")/../lib.sh"
command -v python3 >/dev/null || apt_install python3
folder=$(mktemp -d "$TARGET/bench-XXXXXX")
trap 'rm -rf "$folder"' EXIT
python3 -B scripts/bench/masking.py "${LEDGER:-$TARGET/release/ledger}" "$folder"
