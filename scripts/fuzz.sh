#!/usr/bin/env bash
# fuzz.sh [SECONDS [TARGET...]] runs each fuzz target, or those named, for 600 seconds or as many, under a memory cap.
# It needs `cargo install --locked cargo-fuzz`.
set -euo pipefail
cd "$(dirname "$0")/.."

# What is fuzzed is safe Rust but for the emulator's SIMD, so it goes without a sanitizer, which would need nightly.
targets=${*:2}
for target in ${targets:-$(cargo fuzz list)}; do
    cargo fuzz run --sanitizer none --debug-assertions "$target" -- \
        -max_total_time="${1:-600}" -rss_limit_mb=2048 -timeout=20 -print_final_stats=1
done
