#!/usr/bin/env bash
# Real `kill -9`s at random moments, and lost replies, on both stores. Usage: kills.sh [COUNT [SEED [BINARY]]]
source "$(dirname "$0")/../lib.sh"
count=${1:-10000} seed=${2:-$RANDOM} binary=${3:-}
if [ -z "$binary" ]; then
    need_rust
    cargo build --locked --release
    binary=$TARGET/release/ledger
fi
[[ $binary = /* ]] || binary=$OLDPWD/$binary
command -v python3 >/dev/null || apt_install python3
command -v curl >/dev/null || apt_install curl
scripts/postgres-server.sh install

server=$(scripts/postgres-server.sh create)
trap 'scripts/postgres-server.sh remove "$server"' EXIT
mkdir -p "$TARGET"
PYTHONPATH=$ROOT/python python3 -B scripts/campaigns/kills "$count" "$seed" "$binary" "$(cat "$server/socket")" "$TARGET"
