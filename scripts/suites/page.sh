# The page, in real Chromium, against a real `ledger serve`.
source "$(dirname "$0")/../lib.sh"
need_rust
[ -n "${CHROMIUM:-}" ] || command -v chromium >/dev/null || apt_install --no-install-recommends chromium fonts-dejavu-core
python_env page -r tests/page/requirements.txt
cargo build --locked
LEDGER_BIN=$TARGET/debug/ledger pytest -q tests/page "$@"
