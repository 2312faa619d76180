# Formatting, lints and all that `cargo test` covers.
source "$(dirname "$0")/../lib.sh"
need_rust
cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
cargo test --locked --no-fail-fast
