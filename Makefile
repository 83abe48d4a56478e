# Each target first finds LLVM and MLIR 22, and installs them where apt can. Set LLVM_PREFIX to use your own.
CARGO = prefix=$$(scripts/setup.sh) && \
	MLIR_SYS_220_PREFIX="$$prefix" TABLEGEN_220_PREFIX="$$prefix" LLVM_SYS_221_PREFIX="$$prefix" cargo

# The macros' tests go apart: their dependencies change what the build scripts use, and so would build MLIR's bindings
# a second time.
MOST = --workspace --exclude wave-macros --exclude wave-candle
# They run only tiny kernels, so what they build again need not be optimised.
MACROS = --package wave-macros $(foreach crate,wave-core wave-emulator,--config profile.dev.package.$(crate).opt-level=0)

.PHONY: run test random scaling build lint test-python test-torch check-model check-candle check-deploy check-install check-rocm

# Compiles attention, runs it on the best device here, and compares it with float64.
run:
	@$(CARGO) run --bin wave-examples -- vanilla_attention

test:
	@$(CARGO) test $(MOST) --no-fail-fast
	@$(CARGO) test $(MACROS) --no-fail-fast

# Compares random kernels with the reference interpreter. ARGS=--help lists the options.
random:
	@$(CARGO) test $(MOST) --test suite -- random $(ARGS)

# Measures how the time to compile and to emulate grows with the work.
scaling:
	@$(CARGO) test $(MOST) --test suite -- scaling

# Leaves the command at target/release/wave.
build:
	@$(CARGO) build --release --package wave-cli

lint:
	@$(CARGO) fmt --all --check
	@$(CARGO) fmt --manifest-path deploy/Cargo.toml --check
	@$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	@mkdir -p target/lint && touch target/lint/kernels.wave && export OUT_DIR="$$PWD/target/lint" && \
		$(CARGO) clippy $(MOST) --all-targets --features examples/generate,wave-tests/lint-deploy -- -D warnings
	@cp Cargo.lock fuzz && $(CARGO) clippy --manifest-path fuzz/Cargo.toml --no-default-features \
		--target-dir "$${CARGO_TARGET_DIR:-target}" -- -D warnings
	@$(CARGO) clippy --package wave-candle --all-targets -- -D warnings
	@$(CARGO) clippy --package wave-macros --all-targets -- -D warnings

test-python:
	@$(CARGO) build $(MOST) --all-targets
	@scripts/check-python.sh

# The Python tests that need PyTorch and Transformers. PyTorch is too large for every check.
test-torch:
	@$(CARGO) build $(MOST) --all-targets
	@scripts/check-python.sh --torch

# Compares the example `generate` with Transformers, on a tiny model of each family and on a real one.
check-model:
	@$(CARGO) build $(MOST) --features examples/generate --bin generate
	@"$$(scripts/python-with.sh torch)" bench/accuracy/model_families.py "$${CARGO_TARGET_DIR:-target}/debug/generate"
	@"$$(scripts/python-with.sh torch)" bench/accuracy/language_model.py "$${CARGO_TARGET_DIR:-target}/debug/generate"

# Tests wave-candle in the emulator, or with ARGS='--features cuda' on a GPU.
check-candle:
	@$(CARGO) test --package wave-candle $(ARGS)

# Builds and runs deploy/, the program that launches from a bundle, and checks that it has no LLVM.
check-deploy:
	@scripts/check-deploy.sh

# Installs the last commit by each of the README's routes, and runs attention from each.
check-install:
	@scripts/check-install.sh

# On a machine with an AMD GPU: runs the device tests and the benchmark through HIP, and prints a report to post.
check-rocm:
	@scripts/check-rocm.sh
