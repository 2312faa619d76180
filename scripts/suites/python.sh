# The Python package as users get it: installed from a wheel and from a git URL, and tested outside the checkout.
source "$(dirname "$0")/../lib.sh"
need_rust
command -v git >/dev/null || apt_install git
python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || leave_out "the Python suite needs Python 3.10 or later"
python_env python maturin==1.17.3 mypy==2.5.0 pytest==9.2.0 httpx==0.29.0 requests==2.34.2 uvicorn==0.58.0 tzdata \
    langchain==1.7.1 langgraph==1.3.6 langgraph-checkpoint-sqlite==3.2.0 openai-agents==0.30.0 pydantic-ai-slim==2.85.0 \
    anthropic==2.25.0 openai==3.77.0 langchain-openai==1.8.11 fastapi==0.170.12 opentelemetry-sdk==1.46.2
unset LEDGER_BIN PYTHONPATH
# Unoptimised and in the shared folder, so that the dependencies are compiled only once.
export CARGO_TARGET_DIR=$TARGET MATURIN_PEP517_ARGS="--profile dev" PIP_DISABLE_PIP_VERSION_CHECK=1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A commit of the files as they are now, which also works where the project is not a git checkout.
mkdir "$work/source" "$work/project"
cp -a .cargo crates Cargo.toml Cargo.lock pyproject.toml LICENSE ./*.md docs migrations python scripts src tests .gitignore "$work/source"
git -C "$work/source" init --quiet
git -C "$work/source" add --all
git -C "$work/source" -c user.name=suite -c user.email=suite@example.com -c commit.gpgsign=false commit --quiet -m source
python3 -m venv --without-pip "$work/bare"
CARGO_INCREMENTAL=0 pip --python "$work/bare/bin/python" install --quiet "git+file://$work/source"
(
    cd "$work/project"
    "$work/bare/bin/python" "$ROOT/docs/examples/repair_transcript.py" | grep "never started" >/dev/null
    "$work/bare/bin/ledger" status chat-17 >/dev/null
)

maturin build --quiet --profile dev --out "$work/wheels"
pip uninstall --quiet --yes tool-ledger 2>/dev/null
wheel=$(echo "$work"/wheels/*.whl)
pip install --quiet "${wheel}[langchain,openai-agents,pydantic-ai]"
mypy --cache-dir "$TOOLS/mypy-cache"
cd "$work/project"
# The model SDKs read keys and addresses from the environment.
env -i PATH="$PATH" HOME="$work" pytest --quiet -p no:cacheprovider -p no:langsmith_plugin "$ROOT/python/tests"
