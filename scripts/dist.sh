#!/usr/bin/env bash
# Builds the wheel and the command for Linux machines that have no Rust or LLVM, and says what those need.
#
#   scripts/dist.sh FOLDER [PROFILE]     cargo's profile is `release` unless another is named
set -euo pipefail

mkdir -p "${1:?usage: scripts/dist.sh FOLDER [PROFILE]}"
folder=$(realpath "$1")
profile=${2:-release}
cd "$(dirname "$0")/.."
prefix=$(scripts/setup.sh)
export MLIR_SYS_220_PREFIX=$prefix TABLEGEN_220_PREFIX=$prefix LLVM_SYS_221_PREFIX=$prefix
stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT

# The newest version of a library's symbols that the command asks for.
newest() {
    objdump -T "$folder/wave" | grep -oE "\b$1_[0-9.]+" | cut -d_ -f2 | sort -V | tail -n 1
}

cargo build --quiet --locked --profile "$profile" --package wave-cli
strip -o "$folder/wave" "${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}/wave"

# maturin puts the libraries that not every system has into the wheel, and the oldest glibc that serves into its name.
python3 -m venv "$stage/tools"
"$stage/tools/bin/pip" install --quiet 'maturin[patchelf]'
PATH=$stage/tools/bin:$PATH maturin build --quiet --locked --strip --profile "$profile" -m wave-python/Cargo.toml --out "$stage"
wheel=$(basename "$stage"/*.whl)
mv "$stage/$wheel" "$folder"

echo "$wheel needs Python 3.10 and glibc $(sed -E 's/.*manylinux_([0-9]+)_([0-9]+).*/\1.\2/' <<<"$wheel") or later."
libraries=$(objdump -p "$folder/wave" | awk '$1 == "NEEDED" && $2 !~ /^(ld-|libc\.|libm\.)/ { print $2 }' | paste -sd' ')
echo "wave needs glibc $(newest GLIBC) and GLIBCXX $(newest GLIBCXX) or later, and these libraries: $libraries"
