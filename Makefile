# Tools that the machine lacks are installed here, never system-wide.
export PATH := $(CURDIR)/.tools/bin:$(PATH)

# Most tests spend most of their time waiting for a server or a timeout.
export RUST_TEST_THREADS ?= $(shell expr 2 \* $$(nproc))

# Crates that build as their users would, each in a workspace of its own.
STANDALONE := functions/rust functions/examples/vibration functions/examples/camera/grey bench/bare
LINTERS := .tools/linters/bin

.PHONY: build test soak lint plugins fuzz bench

build:
	tests/setup.sh --build
	tests/setup.sh & cargo test --locked --workspace --no-run; built=$$?; wait $$! && exit $$built
	PROFILE=dev transports/install.sh target/debug/plugins
	cargo build --locked -p tactus-client-c

test: build
	cargo test --locked --workspace
	tests/guest/sandbox.sh confinement::
	tests/guest/channels.sh
	cargo test --locked --manifest-path functions/rust/Cargo.toml
	RUSTFLAGS='--cfg loom' cargo test --locked --target-dir target/loom -p tactus-shm --test loom

# The long tests at their full size, and all of the sandbox's on the older kernel.
soak:
	tests/setup.sh
	SOAK=1 GRAPH_CASES=200 cargo test --locked --workspace --test graphs --test overload --test sandbox
	tests/guest/sandbox.sh

lint: $(LINTERS)/ruff
	tests/setup.sh shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTFLAGS='--cfg loom' cargo clippy --locked --target-dir target/loom -p tactus-shm --test loom -- -D warnings
	set -e; for crate in $(STANDALONE); do (cd $$crate; \
		cargo fmt --all --check; \
		cargo clippy --locked --workspace --all-targets -- -D warnings); done
	$(LINTERS)/ruff check
	$(LINTERS)/ruff format --check
	$(LINTERS)/mypy --strict bench
	set -e; for script in $$(git ls-files 'functions/*.py' 'invoker/*.py'); do $(LINTERS)/mypy --strict $$script; done
	shellcheck .ci/run $$(git ls-files '*.sh')
	test -z "$$(gofmt -l $$(git ls-files '*.go'))"
	go vet tests/functions/words.go
	go vet functions/templates/go/main.go
	cd bench/peers && go vet ./...

$(LINTERS)/ruff: bench/requirements.txt
	python3 -m venv .tools/linters
	$(LINTERS)/pip install --quiet ruff==0.17.8 mypy==2.5.0 numpy==2.6.0 --requirement $<
	touch $@

plugins:
	transports/install.sh

fuzz:
	fuzz/run.sh

bench:
	tests/setup.sh wrk h2load=nghttp2-client stress-ng cyclictest=rt-tests
	cargo build --locked --release --lib --bins --examples $(addprefix -p tactus-,adapters client dpdk xdp rdma) -p tactus
	python3 -m bench --docs
