#!/bin/sh
# Fuzzes the file parsers, guided by coverage. FUZZ_FORMAT, FUZZ_ROUNDS and FUZZ_SEED choose what and how much.
#
# Only this crate's unit tests are built again, with LLVM's edge counters, so stable Rust and the usual build will do.
# For that, Cargo calls this script in place of rustc.
set -eu

if [ "${RUSTC_WRAPPER:-}" = "$0" ]; then
    case "$*" in
        *"--crate-name shufflebox_storage "*" --test "*)
            set -- "$@" -Copt-level=1 -Coverflow-checks -Cpasses=sancov-module \
                -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters ;;
    esac
    exec "$@"
fi

cd "$(dirname "$0")"
# Cargo does not know of the added flags, so the tests' binary is removed before and after.
remove_binary() {
    find "${CARGO_TARGET_DIR:-../target}/release/deps" -name 'shufflebox_storage-*' ! -name '*.*' -delete
}
remove_binary || true
trap remove_binary EXIT
# The Parquet reader catches its library's panics, and a backtrace for each would take most of the time.
export RUST_BACKTRACE=0
RUSTC_WRAPPER="$PWD/fuzz.sh" cargo test --release --workspace --lib -- --ignored --nocapture every_parser_at_length
