# The ledger from Python, side by side with DBOS, LangGraph, Restate and bare SQLite.
source "$(dirname "$0")/../lib.sh"
command -v npm >/dev/null || apt_install npm
command -v strace >/dev/null || apt_install strace
python_env bench-python dbos==3.9.0 langgraph==1.3.6 langgraph-checkpoint-sqlite==3.2.0 restate-sdk==1.5.5 hypercorn==0.18.0
export LEDGER_BIN=$TARGET/release/ledger PYTHONPATH=$ROOT/python:$ROOT/scripts/bench/python_peers LANGSMITH_TRACING=false
# As an install does, so that no import is timed with its compilation.
python -m compileall -q python/tool_ledger scripts/bench/python_peers
python scripts/bench/python_compare.py "$TOOLS" "$TARGET/bench-python" "${ROUNDS:-3}"
