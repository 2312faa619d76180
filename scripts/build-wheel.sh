#!/usr/bin/env bash
# Builds a wheel for this machine's architecture that works from glibc 2.28, in target/wheels.
#
#   scripts/build-wheel.sh [PROFILE]    the default is `release`
source "$(dirname "$0")/lib.sh"
need_rust
command -v objdump >/dev/null || apt_install binutils
glibc=2.28
# Zig compiles and links against the symbols of an older glibc than this machine's.
python_env wheel maturin==1.17.3 ziglang==0.17.0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A folder of its own, since another linker would make every crate stale for the usual builds.
maturin build --zig --compatibility "manylinux_${glibc/./_}" --profile "${1:-release}" --target-dir "$TARGET/wheel" --out "$work"

python -m zipfile --extract "$work"/*.whl "$work/files"
needed=$(objdump -T "$work"/files/*.data/scripts/ledger | grep -o 'GLIBC_[0-9.]\+' | cut -d_ -f2 | sort -V | tail -1)
if [ "$(printf '%s\n' "$needed" $glibc | sort -V | tail -1)" != $glibc ]; then
    echo "the binary needs glibc $needed" >&2
    exit 1
fi
mkdir -p "$TARGET/wheels"
mv "$work"/*.whl "$TARGET/wheels"
echo "The wheel in $TARGET/wheels needs glibc $needed."
