# An auditor's commands on 100,000 calls: each in a job of its own, and all in one job.
source "$(dirname "$0")/../lib.sh"
command -v python3 >/dev/null || apt_install python3
folder=$(mktemp -d "$TARGET/bench-XXXXXX")
trap 'rm -rf "$folder"' EXIT
python3 -B scripts/bench/audit.py "$TARGET/release/ledger" "$folder"
