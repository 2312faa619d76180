# The hooks under the real Claude Code, Codex and Gemini CLI, driven by a scripted model.
source "$(dirname "$0")/../lib.sh"
[ "$(uname)" = Linux ] || leave_out "the tests of the real CLIs need Linux"
need_rust
source scripts/harnesses.sh
cargo build --locked --quiet

# The recorded events again, with the ledger behind a service and an agent's token.
(
    start_service agent
    TEST_LEDGER_DB=$url TEST_LEDGER_TOKEN=$token cargo test --locked --test hooks -- \
        approvals:: background:: crashes:: judging:: outcomes:: project:: quiet::
)

export TEST_LEDGER=$TARGET/debug/ledger TEST_NODE_MODULES=$TOOLS/harnesses/node_modules
cd tests/hooks/clis
"${isolated[@]}" python3 -m unittest --verbose test_clis.GeminiCli &
status=0
"${isolated[@]}" python3 -m unittest --verbose test_clis.ClaudeCode test_clis.CodexCli test_screen || status=1
wait $! || status=1
exit $status
