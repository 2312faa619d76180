# Formatting, lints and all that `cargo test` covers.
source "$(dirname "$0")/../lib.sh"
need_rust
cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
cargo test --locked --no-fail-fast

# The rules hold under encryption too.
key=$(mktemp -d)/key
"$TARGET/debug/ledger" key create "$key"
TEST_LEDGER_KEY_FILE=$key cargo test --locked --test rules -- --skip programs

# The library alone, with SQLite as its one store, stays small.
cargo clippy --locked -p tool-ledger --no-default-features -- -D warnings
crates=$(cargo tree --locked -p tool-ledger --no-default-features -e normal,build --prefix none | cut -d' ' -f1,2 | sort -u | wc -l)
if [ "$crates" -gt 100 ]; then
    echo "without its default features the library needs $crates crates; the limit is 100" >&2
    exit 1
fi
