# The hooks under the real Claude Code, Codex and Gemini CLI, driven by a scripted model.
source "$(dirname "$0")/../lib.sh"
[ "$(uname)" = Linux ] || leave_out "the tests of the real CLIs need Linux"
need_rust
command -v git >/dev/null || apt_install git
command -v python3 >/dev/null || apt_install python3
command -v npm >/dev/null || apt_install nodejs npm
[ "$(node -p 'parseInt(process.versions.node)')" -ge 20 ] || leave_out "Gemini CLI needs Node 20 or later"

# Private copies. Whatever agent the person has installed is never started.
npm install --prefix "$TOOLS/harnesses" --ignore-scripts --prefer-offline --no-audit --no-fund --loglevel error \
    --save-exact @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0 >/dev/null ||
    leave_out "npm could not install the three CLIs"
cargo build --locked --quiet

# The recorded events again, with the ledger behind a service and an agent's token.
(
    start_service agent
    TEST_LEDGER_DB=$url TEST_LEDGER_TOKEN=$token cargo test --locked --test hooks -- background:: crashes:: judging:: outcomes::
)

isolated=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)
PATH=$PATH:/usr/sbin:/sbin
"${isolated[@]}" true 2>/dev/null || { echo "No network namespace can be made; running without one." >&2; isolated=(); }

export TEST_LEDGER=$TARGET/debug/ledger TEST_NODE_MODULES=$TOOLS/harnesses/node_modules
cd tests/hooks/clis
"${isolated[@]}" python3 -m unittest --verbose test_clis.GeminiCli &
status=0
"${isolated[@]}" python3 -m unittest --verbose test_clis.ClaudeCode test_clis.CodexCli || status=1
wait $! || status=1
exit $status
