#!/usr/bin/env bash
# MCP's conformance suite, for the official Python client with and without `ledger mcp --url`.
# Usage: conformance.sh [SCENARIO…]
source "$(dirname "$0")/../lib.sh"
source scripts/node.sh
need_rust
need_node
python_env mcp mcp==2.4.1
node_env mcp-conformance tests/mcp/conformance
cargo build --locked --quiet
suite=$TOOLS/mcp-conformance/node_modules/@modelcontextprotocol/conformance
env -i PATH="$TARGET/debug:$PATH" python -B tests/mcp/conformance/score.py "$suite" "$@"
