# Everyday commands. CMake does the building; each goal first installs whatever it lacks.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
VENV ?= .venv
PEERS ?= build/bench/venv
PREFIX ?= /usr/local
MAKEFLAGS += --no-print-directory
C_FILES = $(shell find bench include src runtime tests examples -name '*.[ch]')
TIDY_STAMPS = $(patsubst %,build/tidy/%.ok,$(shell find src runtime tests/unit -name '*.c'))

.PHONY: all install deb demo generate cfu test lint lint-python tidy format figures bench campaign sizes-campaign converter exporter signal-digests test-build python clean

all:
	@scripts/require.sh build
	@test -f build/CMakeCache.txt || cmake -S . -B build
	@cmake --build build --parallel $(JOBS) --target tenon

# Only the copying runs under sudo, so that build/ stays the user's own.
install: all
	cmake --build build --parallel $(JOBS)
	@touch build/install_manifest.txt
	@if mkdir -p "$(DESTDIR)$(PREFIX)" 2>/dev/null && test -w "$(DESTDIR)$(PREFIX)"; then sudo=; else sudo=sudo; fi; \
	set -x; $$sudo cmake --install build --prefix "$(PREFIX)"

deb: all
	@scripts/require.sh deb
	cmake --build build --parallel $(JOBS) --target package

demo: all
	@examples/digits/demo.sh build/tenon build/demo

# For another text or format: make generate PROMPT="Once upon a time" WEIGHTS=int4
generate: all
	@scripts/require.sh python
	@examples/generate/demo.sh build/tenon build/generate

# For other models: make cfu MODELS="a.tflite b.onnx"
MODELS ?= examples/digits/digits.tflite
cfu: all python
	@scripts/require.sh cross rtl
	examples/cfu/build.sh $(VENV)/bin/python build/cfu
	@examples/cfu/demo.sh build/tenon build/cfu/vexriscv $(MODELS)

test: lint
	cd build && ctest --parallel $(JOBS) --output-on-failure
	cmake -S . -B build-sanitize -DTENON_TESTS=ON -DTENON_SANITIZE=ON -DCMAKE_BUILD_TYPE=Debug
	cmake --build build-sanitize --parallel $(JOBS)
	cd build-sanitize && ctest --parallel $(JOBS) --output-on-failure
	$(VENV)/bin/pytest --numprocesses $(JOBS)

# The packages come first, because apt serves one caller at a time.
lint:
	@scripts/require.sh build python test cross rtl deb
	@$(MAKE) --jobs $(JOBS) test-build python
	@clang-format --dry-run --Werror $(C_FILES)
	@$(MAKE) --jobs $(JOBS) --keep-going lint-python tidy

lint-python: python
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy

tidy: $(TIDY_STAMPS)

# CMake does not compile runtime/: it goes with the generated code, some of it as pieces and some for other CPUs.
TIDY_INPUT = -p build $<
build/tidy/runtime/%: TIDY_INPUT = $< -- -std=gnu11 -DTENON_SIMULATOR -DTENON_THREADS=2 $(TIDY_FLAGS) \
	$(addprefix -I,runtime runtime/port runtime/gemmini runtime/vta/include)
build/tidy/runtime/tvm/%: TIDY_FLAGS = $(addprefix -include runtime/,prelude.h placement.h tvm/abi.h)
build/tidy/runtime/port/cortex_m.c.ok: TIDY_FLAGS = --target=thumbv7em-none-eabi
build/tidy/runtime/port/cortex_a.c.ok: TIDY_FLAGS = --target=armv7a-none-eabi
build/tidy/runtime/port/riscv.c.ok: TIDY_FLAGS = --target=riscv32

build/tidy/%.ok: % .clang-tidy $(filter %.h,$(C_FILES))
	@echo clang-tidy $<
	@mkdir -p $(@D) && clang-tidy --quiet $(TIDY_INPUT) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@mv $@.log $@

format: python
	@scripts/require.sh test
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format

figures: all python
	@scripts/require.sh cross
	$(VENV)/bin/python -m tests.figures --refresh

# For some sections only: make bench ARGS="matmul --compilers gcc"
bench: all
	@scripts/require.sh bench cross
	@scripts/peers.sh $(PEERS)
	@$(PEERS)/bin/python -m bench $(ARGS)

# For other seeds: make campaign SEEDS=20000..40000
SEEDS ?= 0..20000
campaign: all python
	@scripts/require.sh test cross
	$(VENV)/bin/python -m tests.campaign $(SEEDS)

sizes-campaign: all python
	$(VENV)/bin/python -m tests.random_sizes $(SEEDS)

# For the models of a checkout of TFLite Micro instead: make converter MICRO=../tflite-micro
TENSORFLOW ?= build/tensorflow
converter: all python $(TENSORFLOW)/bin/pip
	$(TENSORFLOW)/bin/pip install --quiet 'tensorflow-cpu==2.19.*' tflite-micro
	$(VENV)/bin/python -m tests.converter --python $(TENSORFLOW)/bin/python \
		$(if $(MICRO),--micro $(MICRO) build/micro,build/converter)

PYTORCH ?= build/pytorch
exporter: all python $(PYTORCH)/bin/pip
	cmake --build build --parallel $(JOBS) --target tenon_shared
	$(PYTORCH)/bin/pip install --quiet --requirement tests/exporter/requirements.txt
	PYTHONPATH=python $(VENV)/bin/python -m tests.exporter --python $(PYTORCH)/bin/python build/exporter

$(TENSORFLOW)/bin/pip $(PYTORCH)/bin/pip:
	python3 -m venv $(@:/bin/pip=)

# Asks TFLite Micro's own interpreter again what its signal operators give.
signal-digests: python
	python3 -m venv build/tflite-micro && build/tflite-micro/bin/pip install --pre tflite-micro
	$(VENV)/bin/python -m tests.signal_models build/tflite-micro/bin/python

# CMake's make counts its own jobs, so it is not told of this one's.
test-build:
	@scripts/require.sh build test cross deb
	cmake -S . -B build -DTENON_TESTS=ON -DTENON_WERROR=ON
	MAKEFLAGS=--no-print-directory cmake --build build --parallel $(JOBS)

python:
	@scripts/venv.sh $(VENV)

clean:
	rm -rf build build-sanitize
