# The Rust API beside bare SQLite, then the command line and `ledger rpc`.
source "$(dirname "$0")/../lib.sh"
folder=$(mktemp -d "$TARGET/bench-XXXXXX")
trap 'rm -rf "$folder"' EXIT
printf '| Work | Figure |\n|---|---|\n'
"$TARGET/release/examples/bench-core" "$folder" compare
python3 scripts/bench/commands.py "$TARGET/release/ledger" "$folder" small
