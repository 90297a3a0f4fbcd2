# Needs only python3 and make. Everything else is installed into .deps/, without root.
# CROSS=windows or CROSS=arm64 builds, installs or packages for that platform.
CROSS ?=
BUILD ?= build$(CROSS:%=-%)
CMAKE_FLAGS ?=
TARGETS ?= all
PLATFORM_ := linux-$(shell uname -m)
PLATFORM_arm64 := linux-aarch64
PLATFORM_windows := windows-x86_64
PACKAGE := cntk-$(shell sed -n 's/^project.cntk VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)-$(PLATFORM_$(CROSS))

DEPS := $(CURDIR)/.deps
ENV := $(DEPS)/env
export PATH := $(ENV)/bin:$(PATH)
export CCACHE_DIR ?= $(DEPS)/ccache
export CCACHE_BASEDIR := $(CURDIR)

.SECONDARY:
.PHONY: all programs demo test test-cpp test-python lint format bench docs abi bindings install package nuget sanitize \
    sanitize-runtime fuzz clean windows arm64 test-windows test-arm64 check-ports

all: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target $(TARGETS)

programs: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target cntk-train cntk-convert cntk-eval

demo: programs
	$(BUILD)/bin/cntk-train configFile=samples/configs/tagger.cntk outputDir=$(BUILD)/demo makeMode=false
	$(BUILD)/bin/cntk-convert $(BUILD)/demo/tagger.model -o $(BUILD)/demo/tagger.onnx --to onnx --verify
	$(BUILD)/bin/cntk-convert $(BUILD)/demo/tagger.model -o $(BUILD)/demo/tagger.plan --to plan
	$(BUILD)/bin/cntk-eval $(BUILD)/demo/tagger.plan --input samples/configs/data/requests.test.ctf --labels tags \
	    --top 1 --class-names samples/configs/data/tags.txt --output $(BUILD)/demo/tags.csv
	head -n 8 $(BUILD)/demo/tags.csv

test: all
	$(MAKE) --no-print-directory --old-file=all --keep-going --jobs 2 test-cpp test-python

test-cpp: all
	$(BUILD)/bin/cntk-tests --gtest_brief=1

# Each worker takes whole files, so a file's fixtures are made once. The tests that call make get none of our flags.
test-python: all $(DEPS)/python/.peer $(DEPS)/dotnet/.installed
	MAKEFLAGS= CNTK_BUILD=$(BUILD) $(DEPS)/python/bin/python -m pytest -q tests -n $$(nproc) --maxprocesses 8 --dist loadfile

windows arm64:
	$(MAKE) CROSS=$@

# Files cross between this machine's build and the other's, so both are needed.
test-windows test-arm64: test-%: % all $(DEPS)/python/.peer
	tools/cross/test $*

# Compiles only what differs on the other platforms, for which their libraries' headers will do.
check-ports: $(ENV)/.installed $(DEPS)/windows/.installed $(DEPS)/arm64/.installed
	tools/cross/check

lint: all $(DEPS)/python/.peer $(DEPS)/lint/.installed
	tools/lint $(BUILD)

format: $(DEPS)/python/.installed $(DEPS)/lint/.installed
	tools/lint --fix

bench: all $(DEPS)/python/.bench
	$(DEPS)/python/bin/python tools/bench/bench.py --build $(BUILD) $(BENCH_FLAGS)

docs: all
	$(BUILD)/bin/cntk-list-operations > docs/operations.md

bindings:
	python3 tools/bindings/generate.py cpp > trainer/include/cntk/compat/detail/free_functions.h

abi: all
	python3 tools/packaging/abi.py $(BUILD) > schema/abi.txt

install: all
	cmake --install $(BUILD) --prefix $(or $(PREFIX),$(HOME)/.local)

package: all
	rm -rf $(BUILD)/$(PACKAGE)
	cmake --install $(BUILD) --prefix $(BUILD)/$(PACKAGE) $(if $(CROSS),--strip)
	cmake --install $(BUILD) --prefix $(BUILD)/$(PACKAGE) --component relocate
ifeq ($(CROSS),windows)
	cd $(BUILD) && cmake -E tar cf $(PACKAGE).zip --format=zip $(PACKAGE) && rm -r $(PACKAGE)
else
	tar -C $(BUILD) --owner=0 --group=0 --remove-files -czf $(BUILD)/$(PACKAGE).tar.gz $(PACKAGE)
endif

# ALSO='windows arm64' adds those platforms' libraries.
nuget: all $(ALSO) $(DEPS)/dotnet/.installed
	python3 tools/packaging/nuget.py $(BUILD) $(ALSO:%=build-%) $(BUILD)/nuget

# Sanitizers intercept the C++ library's functions by name, so these builds have no renamed copy of it.
SANITIZED = -DCNTK_CUDA=OFF -DCNTK_BUNDLE_FROM= -DPython_EXECUTABLE= -DCMAKE_BUILD_TYPE=None
# Clang has libFuzzer. NDEBUG_SANITIZER keeps the layout of Abseil's tables as it is in the prebuilt protobuf.
ADDRESS_FLAGS = --sysroot=$(shell $(ENV)/bin/g++ -print-sysroot) \
    --gcc-install-dir=$(shell dirname $$($(ENV)/bin/g++ -print-libgcc-file-name)) -O1 -gline-tables-only \
    -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr,function -fno-sanitize-recover=all -DNDEBUG \
    -DNDEBUG_SANITIZER -w
ADDRESS_BUILD = $(MAKE) BUILD=$(BUILD)-address CMAKE_FLAGS='$(SANITIZED) -DCMAKE_C_COMPILER=$(DEPS)/lint/bin/clang \
    -DCMAKE_CXX_COMPILER=$(DEPS)/lint/bin/clang++-22 -DCMAKE_C_FLAGS="$(ADDRESS_FLAGS)" -DCMAKE_CXX_FLAGS="$(ADDRESS_FLAGS)"'

# Kernels and passes index memory by hand, so CI checks them. To be short, it goes through the table of cases only once.
sanitize-runtime: $(ENV)/.installed $(DEPS)/lint/.installed
	$(ADDRESS_BUILD) TARGETS=cntk-runtime-tests
	$(BUILD)-address/bin/cntk-runtime-tests --gtest_brief=1 \
	    --gtest_filter='-*float64*:*OlderInstructionSet*:Tiles.*:BatchTilings.Give*:Passes.EachKeeps*'

# The tests of resources count a process's memory and threads, to which a sanitizer adds its own.
sanitize: $(ENV)/.installed $(DEPS)/lint/.installed
	$(ADDRESS_BUILD) TARGETS=cntk-tests
	$(BUILD)-address/bin/cntk-tests --gtest_brief=1 --gtest_filter='-Resources.*'
	$(MAKE) BUILD=$(BUILD)-thread TARGETS=cntk-thread-tests CMAKE_FLAGS='$(SANITIZED) -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=thread"'
	$(BUILD)-thread/bin/cntk-thread-tests

fuzz: all $(DEPS)/python/.peer $(DEPS)/lint/.installed
	$(ADDRESS_BUILD) TARGETS=cntk-fuzz
	PYTHONPATH=tests CNTK_BUILD=$(BUILD) $(DEPS)/python/bin/python tests/fuzz/fuzz.py $(BUILD)-address $(FUZZ_FLAGS)

clean:
	rm -rf $(BUILD)

CONFIGURE = cmake -B $(BUILD) -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCNTK_PRECOMPILE=ON
ifdef CROSS
PYTHON_arm64 := $(CURDIR)/tools/cross/python-arm64
$(BUILD)/build.ninja: $(DEPS)/$(CROSS)/target/.built $(if $(PYTHON_$(CROSS)),$(DEPS)/$(CROSS)-python/.installed)
	$(CONFIGURE) --toolchain tools/cross/$(CROSS).cmake -DCNTK_CUDA=OFF -DCNTK_ONEDNN=OFF \
	    -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON -DCNTK_LICENCES_FROM=$(DEPS)/$(CROSS) \
	    -DPython_EXECUTABLE=$(PYTHON_$(CROSS)) $(CMAKE_FLAGS)

$(DEPS)/$(CROSS)/target/.built: $(DEPS)/$(CROSS)/.installed | $(ENV)/.installed
	python3 tools/cross/build_libraries.py tools/cross/$(CROSS).cmake $(@D)
	touch $@
else
$(BUILD)/build.ninja: $(ENV)/.installed $(DEPS)/python/.installed
	rm -rf $(BUILD)/lib $(BUILD)/bin
	$(CONFIGURE) -DCMAKE_PREFIX_PATH=$(ENV) -DCNTK_BUNDLE_FROM=$(ENV) -DCMAKE_C_COMPILER=gcc -DCMAKE_CXX_COMPILER=g++ \
	    -DCMAKE_LINKER_TYPE=MOLD -DPython_EXECUTABLE=$(DEPS)/python/bin/python $(CMAKE_FLAGS)
endif

$(ENV)/.installed: environment.yml
	python3 tools/environments/install.py $< $(@D)

# ONNX and ONNX Runtime are oracles and peers in the tests and the benchmark, so they are their makers' own builds.
$(DEPS)/python/.peer: $(DEPS)/python/.installed
	$(DEPS)/python/bin/python -m pip install --quiet 'onnx==1.24.*' 'onnxruntime==1.32.*'
	touch $@

$(DEPS)/python/.bench: $(DEPS)/python/.peer
	$(DEPS)/python/bin/python -m pip install --quiet openvino
	touch $@

$(DEPS)/%/.installed: tools/environments/%.yml
	python3 tools/environments/install.py $< $(@D)
