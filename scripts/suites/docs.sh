# The examples of the manual's first pages, run from their own text.
source "$(dirname "$0")/../lib.sh"
source scripts/node.sh
need_rust
need_node
command -v jq >/dev/null && command -v curl >/dev/null || apt_install jq curl
python_env mcp mcp==2.4.1 pytest==9.2.0
# A private copy. Whatever agent the person has installed is never started.
npm install --prefix "$TOOLS/docs-agent" "${NPM_QUIETLY[@]}" --save-exact @anthropic-ai/claude-code@2.1.358 >/dev/null ||
    leave_out "npm could not install Claude Code"
cargo build --locked --quiet
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/bin"
strip -o "$work/bin/ledger" "$TARGET/debug/ledger"
agents=("$TOOLS"/docs-agent/node_modules/@anthropic-ai/claude-code-*/claude)
[ -x "${agents[-1]}" ] || leave_out "Claude Code has no build for this machine"
ln -s "${agents[-1]}" "$work/bin/claude"
install_package "$work/bin/ledger" "$work"

# The examples use the service's usual port, which is free in a network of their own.
isolated=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)
PATH=$PATH:/usr/sbin:/sbin
"${isolated[@]}" true 2>/dev/null || { echo "No network namespace can be made; running without one." >&2; isolated=(); }
"${isolated[@]}" env -i PATH="$work/bin:$PATH" PYTHONPATH="$ROOT/python" PYTHONDONTWRITEBYTECODE=1 \
    LEDGER_BIN="$work/bin/ledger" TEST_NODE_MODULES="$work/project/node_modules" \
    python -m pytest --quiet -p no:cacheprovider --basetemp "$work/tests" tests/docs "$@"
