# Repaired transcripts against the types of each provider's and framework's own SDK.
source "$(dirname "$0")/../lib.sh"
need_rust
command -v npm >/dev/null || apt_install nodejs npm
python_env repair anthropic==2.25.0 botocore==1.45.11 google-genai==3.12.0 langchain-core==1.9.8 openai==3.77.0 \
    pydantic==2.14.4 pytest==9.2.0
cargo build --locked --quiet

# Node finds its modules beside the script, so that runs from a copy.
folder=$TOOLS/repair-node
mkdir -p "$folder"
cp tests/transcript/sdk/*.{js,json} "$folder"
(cd "$folder" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
timeout 600 env -i PATH="$TARGET/debug:$PATH" HOME="$home" AI_SDK_CHECK="$folder/ai_sdk.js" \
    python -m pytest --quiet -p no:cacheprovider -p no:langsmith_plugin tests/transcript/sdk
