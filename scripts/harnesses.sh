# Installs the three coding agents under $TOOLS/harnesses, and sets `isolated` to what runs a command with no network.
command -v git >/dev/null || apt_install git
command -v python3 >/dev/null || apt_install python3
command -v npm >/dev/null || apt_install nodejs npm
[ "$(node -p 'parseInt(process.versions.node)')" -ge 20 ] || leave_out "Gemini CLI needs Node 20 or later"

# Private copies. Whatever agent the person has installed is never started.
npm install --prefix "$TOOLS/harnesses" --ignore-scripts --prefer-offline --no-audit --no-fund --loglevel error \
    --save-exact @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0 >/dev/null ||
    leave_out "npm could not install the three CLIs"

isolated=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)
PATH=$PATH:/usr/sbin:/sbin
"${isolated[@]}" true 2>/dev/null || { echo "No network namespace can be made; running without one." >&2; isolated=(); }
