# The harness asks for the files that the chosen subjects need. `make` alone builds them all.

CC := cc -std=c23
CFLAGS := -O2 -Wall -Wextra -Werror -I../functions/include
# Stripped, so that a module's size is its code and data. Before 18, clang calls C23 `c2x`.
WASI_CC := clang -std=c2x --target=wasm32-wasi -Wl,--strip-all
HEADERS := ../functions/include/tactus.h functions/tempos.h
CARGO := cargo build --release --locked --target-dir build/cargo

.PHONY: all
.DELETE_ON_ERROR:

all: $(addprefix build/,handler.so handler.wasm filters.so filters.wasm burn.so forward.so \
	ends.so nap.so stall.so ticks.so handler.py command command.wasm lambda spawn wake echo quic generate \
	arrivals.so tempos.so tempos.wasm tempos-command tempos.py tempos.js plotter broker nats jetstream redis workerd)

build:
	mkdir -p $@

build/%.so: functions/%.c $(HEADERS) Makefile | build
	$(CC) $(CFLAGS) -shared -fPIC $< -o $@ $(LIBRARIES)

build/%.wasm: functions/%.c $(HEADERS) Makefile | build
	$(WASI_CC) $(CFLAGS) -mexec-model=reactor $< -o $@

build/handler.py build/tempos.py build/tempos.js: build/%: functions/% | build
	cp $< $@

build/command build/lambda build/tempos-command: build/%: functions/%.c $(HEADERS) Makefile | build
	$(CC) $(CFLAGS) $< -o $@ $(LIBRARIES)

build/tempos.so build/tempos-command: LIBRARIES := -lm

build/command.wasm: functions/command.c Makefile | build
	$(WASI_CC) $(CFLAGS) $< -o $@

build/spawn build/wake: build/%: bare/%.c bare/repeat.h Makefile | build
	$(CC) $(CFLAGS) $< -o $@

build/echo: bare/examples/echo.rs bare/Cargo.toml bare/Cargo.lock | build
	$(CARGO) --example echo --manifest-path bare/Cargo.toml
	cp build/cargo/release/examples/echo $@

build/quic: bare/examples/quic.rs bare/Cargo.toml bare/Cargo.lock | build
	$(CARGO) --example quic --features quic --manifest-path bare/Cargo.toml
	cp build/cargo/release/examples/quic $@

build/generate: $(wildcard ../load/Cargo.toml ../load/src/*.rs ../load/examples/*.rs \
		../base/host/src/*.rs) | build
	$(CARGO) --example generate --manifest-path ../load/Cargo.toml
	cp build/cargo/release/examples/generate $@

build/broker build/nats build/jetstream build/redis: build/%: $(wildcard peers/*/*.go) \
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

build/plotter: requirements.txt | build
	python3 -m venv --clear build/python
	build/python/bin/pip install --quiet --disable-pip-version-check --requirement $<
	printf '#!/bin/sh\nexec "$$(dirname "$$0")/python/bin/python3" "$$@"\n' >$@
	chmod +x $@
