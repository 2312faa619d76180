# The npm package as users get it: compiled strictly, linted, packed, and tested outside the checkout.
source "$(dirname "$0")/../lib.sh"
source scripts/node.sh
need_rust
need_node
command -v python3 >/dev/null || apt_install python3
cargo build --locked --quiet
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Without its debug information, the binary packs in a moment.
strip -o "$work/ledger" "$TARGET/debug/ledger"
install_package "$work/ledger" "$work"
for folder in typescript scripts/bench/typescript_peers; do
    (cd $folder && biome ci --error-on-warnings --colors off --config-path "$ROOT/typescript" .)
done

cp -a typescript/test "$work/project"
cd "$work/project"
tsc --noEmit --strict --skipLibCheck --module nodenext --target es2023 --types node test/types.ts
isolated=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)
PATH=$PATH:/usr/sbin:/sbin
"${isolated[@]}" true 2>/dev/null || { echo "No network namespace can be made; running without one." >&2; isolated=(); }
timeout 900 "${isolated[@]}" env -i PATH="$PATH" HOME="$work" TEST_ROOT="$ROOT" \
    node --test --test-concurrency 2 --test-reporter dot test/*.test.js
