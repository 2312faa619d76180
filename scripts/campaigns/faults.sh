#!/usr/bin/env bash
# The long form of the tests of power loss, disk faults, kills during upkeep, properties and fuzzing. Usage: faults.sh [SEED]
source "$(dirname "$0")/../lib.sh"
need_rust
export FAULT_SEED=${1:-2} POWER_CUTS_PER_SYNC=30 DISK_FAULTS=600 PROPTEST_CASES=4000 RANDOM_PROGRAMS=4000 FUZZ_CASES=3000 KILLS_INSIDE=100
# Optimised, but without the minutes that linking each test as a whole would take.
export CARGO_TARGET_DIR=$TARGET/campaign CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
cargo test --locked --release --test faults --test library -- --nocapture
cargo test --locked --release --test rules --test hooks --test mcp --test files -- model:: programs:: fuzz:: kills::
