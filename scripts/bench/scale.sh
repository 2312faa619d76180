# The same work with 1,000,000 calls stored, in ten jobs. It needs 3 GB of disk.
source "$(dirname "$0")/../lib.sh"
need_browser
folder=$(mktemp -d "$TARGET/bench-XXXXXX")
trap 'rm -rf "$folder"' EXIT
"$TARGET/release/examples/bench-core" "$folder" fill 10 100000
printf '| Work | Figure |\n|---|---|\n'
python3 scripts/bench/commands.py "$TARGET/release/ledger" "$folder" large
python -B scripts/bench/page.py "$TARGET/release/ledger" "$folder"
"$TARGET/release/examples/bench-core" "$folder" scale
