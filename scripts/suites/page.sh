# The page, in real Chromium, against a real `ledger serve`.
source "$(dirname "$0")/../lib.sh"
need_rust
need_browser
cargo build --locked
LEDGER_BIN=$TARGET/debug/ledger pytest -q tests/page "$@"
