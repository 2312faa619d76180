# ruff on all Python in the repository.
source "$(dirname "$0")/../lib.sh"
python_env lint ruff
ruff check .
ruff format --check .
