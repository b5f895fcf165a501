# The harness asks for the files that the chosen subjects need. `make` alone builds them all.

CC := cc -std=c23
CFLAGS := -O2 -Wall -Wextra -Werror -I../functions/include
# Stripped, so that a module's size is its code and data. Before 18, clang calls C23 `c2x`.
WASI_CC := clang -std=c2x --target=wasm32-wasi -Wl,--strip-all
HEADER := ../functions/include/tactus.h
CARGO := cargo build --release --locked --target-dir build/cargo

.PHONY: all
.DELETE_ON_ERROR:

all: $(addprefix build/,handler.so handler.wasm filters.so filters.wasm burn.so forward.so \
	ends.so nap.so ticks.so handler.py command command.wasm spawn echo quic generate nats jetstream redis workerd)

build:
	mkdir -p $@

build/%.so: functions/%.c $(HEADER) Makefile | build
	$(CC) $(CFLAGS) -shared -fPIC $< -o $@

build/%.wasm: functions/%.c $(HEADER) Makefile | build
	$(WASI_CC) $(CFLAGS) -mexec-model=reactor $< -o $@

build/%.py: functions/%.py | build
	cp $< $@

build/command: functions/command.c Makefile | build
	$(CC) $(CFLAGS) $< -o $@

build/command.wasm: functions/command.c Makefile | build
	$(WASI_CC) $(CFLAGS) $< -o $@

build/spawn: bare/spawn.c Makefile | build
	$(CC) $(CFLAGS) $< -o $@

build/echo: bare/examples/echo.rs bare/Cargo.toml bare/Cargo.lock | build
	$(CARGO) --example echo --manifest-path bare/Cargo.toml
	cp build/cargo/release/examples/echo $@

build/quic: bare/examples/quic.rs bare/Cargo.toml bare/Cargo.lock | build
	$(CARGO) --example quic --features quic --manifest-path bare/Cargo.toml
	cp build/cargo/release/examples/quic $@

build/generate: $(wildcard ../load/Cargo.toml ../load/src/*.rs ../load/examples/*.rs) | build
	$(CARGO) --example generate --manifest-path ../load/Cargo.toml
	cp build/cargo/release/examples/generate $@

build/nats build/jetstream build/redis: build/%: peers/%/main.go peers/chain/chain.go \
		peers/go.mod peers/go.sum | build
	go build -C peers -o ../$@ ./$*
	touch $@

# The package's own entry point is a Node.js wrapper. Take the native program from behind it.
build/workerd: peers/workerd/package.json peers/workerd/package-lock.json | build
	mkdir -p build/npm
	cp $^ build/npm
	cd build/npm && npm ci --ignore-scripts --no-audit --no-fund
	ln -f build/npm/node_modules/@cloudflare/workerd-linux-*/bin/workerd $@
	touch $@
