# Shared by the scripts. Source it; it changes to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
ROOT=$PWD
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
# Tools that the scripts install for themselves.
TOOLS=${LEDGER_TOOLS:-$TARGET/tools}
# A suite exits with this when it cannot install what it needs.
LEFT_OUT=77

# Ends the suite as left out, with the reason. In CI that is a failure.
leave_out() {
    echo "$1" >&2
    [ -z "${CI:-}" ] || exit 1
    exit $LEFT_OUT
}

# Installs Debian packages, or leaves the suite out.
apt_install() {
    local sudo=()
    [ "$(id -u)" = 0 ] || sudo=(sudo -n)
    command -v apt-get >/dev/null && "${sudo[@]}" true 2>/dev/null || leave_out "install these to run it: $*"
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

need_rust() {
    command -v cc >/dev/null || apt_install build-essential
    command -v cargo >/dev/null || PATH=$HOME/.cargo/bin:$PATH
    command -v cargo >/dev/null || { echo "install Rust 1.95 or later first: https://rustup.rs" >&2; exit 1; }
}

# python_env NAME PIP-ARGUMENTS…: activates a virtual environment that has those packages.
python_env() {
    local folder=$TOOLS/$1
    shift
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    [ -x "$folder/bin/python" ] || python3 -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
    PATH=$folder/bin:$PATH
}

need_browser() {
    [ -n "${CHROMIUM:-}" ] || command -v chromium >/dev/null || apt_install --no-install-recommends chromium fonts-dejavu-core
    python_env page -r tests/page/requirements.txt
}

# start_service ROLE [OPTION…]: serves a new ledger in $folder at $url until the shell exits, and gives a $token of that role.
start_service() {
    folder=$(mktemp -d)
    unset LEDGER_DB LEDGER_POLICY
    export LEDGER_HOME=$folder/.ledger
    token=$("$TARGET/debug/ledger" token create --role "$1")
    mkfifo "$folder/announced"
    "$TARGET/debug/ledger" serve --listen 127.0.0.1:0 "${@:2}" >"$folder/announced" &
    trap "kill $!; wait $!; rm -r '$folder'" EXIT
    exec 3<"$folder/announced"
    read -r _ _ url <&3
}
