# `ledger mcp` between the official Python and TypeScript clients and the reference servers.
source "$(dirname "$0")/../lib.sh"
need_rust
command -v npm >/dev/null || apt_install nodejs npm
python_env mcp mcp==2.4.1 pytest==9.2.0
cargo build --locked --quiet

# Node finds its modules beside the tests, so those run from a copy.
folder=$TOOLS/mcp-node
mkdir -p "$folder"
cp tests/mcp/sdk/*.{cjs,js,json,py} "$folder"
cd "$folder"
npm ci --ignore-scripts --no-audit --no-fund --loglevel=error

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
cleared() { timeout 900 env -i PATH="$TARGET/debug:$PATH" HOME="$home" NODE_MODULES="$folder/node_modules" "$@"; }
cleared python -m pytest --quiet -p no:cacheprovider test_python_client.py test_remote.py
# Not through `--test`, which would wait five minutes for a reference server that lingers after a task.
cleared node typescript_client.test.js
