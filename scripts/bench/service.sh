# 32 jobs over HTTP on SQLite, every answer synced, beside Restate.
source "$(dirname "$0")/../lib.sh"
need_rust
command -v npm >/dev/null || apt_install npm
read -ra packages < <(cd scripts/bench && python3 -Bc 'import restate_peer; print(*restate_peer.REQUIREMENTS)')
python_env restate "${packages[@]}"
rustc --edition 2024 -O scripts/bench/service_load.rs -o "$TOOLS/service-load"
python -B scripts/bench/service.py "$TARGET/release/ledger" "$TOOLS" "$TARGET"
