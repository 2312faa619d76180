#!/usr/bin/env bash
# The long form of the power-loss, disk-fault, property and fuzz tests. Usage: faults.sh [SEED]
source "$(dirname "$0")/../lib.sh"
need_rust
export FAULT_SEED=${1:-2} POWER_CUTS_PER_SYNC=30 DISK_FAULTS=600 PROPTEST_CASES=4000
cargo test --locked --release --test faults --test library -- --nocapture
cargo test --locked --release --test rules model
