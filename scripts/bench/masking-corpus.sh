# What masking misses and what it wrongly hides, on text that others wrote.
source "$(dirname "$0")/../lib.sh"
python_env masking-corpus pip
corpus=$TOOLS/masking-corpus/packages
[ -d "$corpus" ] || python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --target "$corpus" \
    kingfisher-bin==1.112.0 awscli==1.46.3 django==5.2.20
python -B scripts/bench/masking_corpus.py "${LEDGER:-$TARGET/release/ledger}" "$corpus" "$@"
