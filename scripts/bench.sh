#!/usr/bin/env bash
# Runs the benchmarks, or those named, and prints their tables. Use an idle machine.
source "$(dirname "$0")/lib.sh"
need_rust
cargo build --locked --release --bins --examples

names=("$@")
[ $# -gt 0 ] || for path in scripts/bench/*.sh; do names+=("$(basename "$path" .sh)"); done
for name in "${names[@]}"; do
    printf '\n## %s\n\n' "$name"
    bash "scripts/bench/$name.sh"
done
