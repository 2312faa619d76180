# The quick form of the campaign of kills.
source "$(dirname "$0")/../lib.sh"
need_rust
cargo build --locked
scripts/campaigns/kills.sh 300 1 "$TARGET/debug/ledger"
