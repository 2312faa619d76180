# What recording adds to a model call from Python, and what a long conversation takes to store.
source "$(dirname "$0")/../lib.sh"
python_env python anthropic==2.25.0 langchain==1.7.1 langgraph==1.3.6 openai-agents==0.30.0 pydantic-ai-slim==2.85.0
env -i PATH="$PATH" LEDGER_BIN="$TARGET/release/ledger" PYTHONPATH="$ROOT/python" \
    python -B scripts/bench/model_calls.py "$TARGET"
