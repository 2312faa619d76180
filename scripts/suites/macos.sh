# Type-checks the workspace for macOS on Apple silicon. Nothing is linked or run, so it needs no Apple SDK.
source "$(dirname "$0")/../lib.sh"
need_rust
triple=aarch64-apple-darwin

if [ ! -d "$(rustc --print sysroot)/lib/rustlib/$triple" ]; then
    toolchain=$TOOLS/macos
    if [ ! -d "$toolchain/lib/rustlib/$triple" ]; then
        command -v micromamba >/dev/null || leave_out "run \`rustup target add $triple\`, or install micromamba"
        # Its dependencies are a C compiler, and the system's will do.
        micromamba create --quiet --yes --no-deps --prefix "$toolchain" --channel conda-forge \
            rust=1.96 rust-std-x86_64-unknown-linux-gnu=1.96 rust-std-$triple=1.96
    fi
    PATH=$toolchain/bin:$PATH
fi

# Build scripts compile C for the target. A type check never reads what they make, so these only create it.
stand_ins=$TARGET/macos/stand-ins
mkdir -p "$stand_ins"
cat >"$stand_ins/cc" <<'END'
#!/bin/sh
while [ $# -gt 1 ]; do [ "$1" != -o ] || : >"$2"; shift; done
END
cat >"$stand_ins/ar" <<'END'
#!/bin/sh
for argument; do case $argument in *.a) echo '!<arch>' >"$argument" ;; esac; done
END
chmod +x "$stand_ins"/*

env "CC_${triple//-/_}=$stand_ins/cc" "AR_${triple//-/_}=$stand_ins/ar" CARGO_INCREMENTAL=0 \
    cargo check --locked --quiet --target $triple --target-dir "$TARGET/macos"
