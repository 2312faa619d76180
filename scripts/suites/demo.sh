# The demo checks its own story.
source "$(dirname "$0")/../lib.sh"
scripts/demo.sh </dev/null
