# The front door. CMake does the building, and all that is made goes into build/ and .venv/.
#
# `make help` lists the targets, from the comments that start with ##.
# CC, PYTHON, JOBS, CMAKE_ARGS and CTEST_ARGS may be set. The builds use ccache if it is installed.

PYTHON ?= python3
JOBS ?= $(shell nproc)
BUILD ?= build/release
PREFIX ?= /usr/local
FUZZ_ARGS ?= -max_total_time=600
MAKEFLAGS += --no-print-directory
.NOTPARALLEL:

# The environment carries these to the CMake that pip runs, too.
export CC CMAKE_ARGS PYTHON
export CMAKE_GENERATOR = Unix Makefiles
export CMAKE_BUILD_PARALLEL_LEVEL = $(JOBS)
export CMAKE_C_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CMAKE_CUDA_COMPILER_LAUNCHER ?= $(CMAKE_C_COMPILER_LAUNCHER)
# With relative paths, a copy of the source finds this one's objects.
export CCACHE_BASEDIR ?= $(CURDIR)

CONFIGURE = cmake -S . --log-level=WARNING -DCMAKE_TARGET_MESSAGES=OFF -DMATFUSE_EXAMPLES=ON \
            -DMATFUSE_PYTHON=OFF -DMATFUSE_GPU_TESTS=OFF $(CMAKE_ARGS)
WITH_TESTS = -DMATFUSE_TESTS=ON -DCMAKE_PREFIX_PATH=$(CURDIR)/build/cmocka$(FOREIGN:%=-%)
ON_QEMU = $(CMAKE_ARGS) -DMATFUSE_CUDA=OFF -DCMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake
DEBUG = $(CMAKE_ARGS) -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG='-O1 -g1'
CONDA = micromamba create --yes --quiet --override-channels --channel conda-forge --prefix
# Without isolation, pip reuses the objects in the build folder that it is given.
INSTALL = -m pip install --quiet --no-build-isolation --config-settings
GET_PADDLE = -m pip install --quiet --no-compile setuptools
BENCH_PROGRAMS = blas calls epilogues graphs limits threads types
C_FILES = $(shell find bench examples include python src tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cpp')
FUZZ = -timeout=20 -max_len=1000 -len_control=0 -reload=0 -verbosity=0 -print_final_stats=1 $(FUZZ_ARGS)
HAS_CUDA = cmake --build $(BUILD) --target help | grep -w matfuse_cuda >/dev/null
# The Python tests of CUDA arrays run on the test double, if there is a toolkit to build it with.
DOUBLE = $(abspath $(BUILD))/tests/cuda/libmatfuse_cuda_on_double.so
FIND_DOUBLE = if $(HAS_CUDA); then export MATFUSE_CUDA_DOUBLE=$(DOUBLE); fi

.PHONY: all demo test test-c test-python test-torch test-paddle test-sanitize test-gpu lint format \
        install test-emulated test-install fuzz coverage bench-setup bench bench-curves bench-models \
        bench-quantised bench-scaling figures help limits clean cmocka cuda-double package \
        torch-package

## all: Build the libraries in build/release, and the CUDA module if its toolkit is found.
all:
	@tools/require cc cmake
	$(CONFIGURE) -B $(BUILD) -DMATFUSE_TESTS=OFF
	cmake --build $(BUILD) --target matfuse_static matfuse_blas
	@if $(HAS_CUDA); then cmake --build $(BUILD) --target matfuse_cuda; fi

## help: List these targets.
help:
	@awk -F ': ' '/^## / { printf "make %-16s %s\n", substr($$1, 4), $$2 }' Makefile

## install: Install the libraries and headers under PREFIX (/usr/local).
install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

## demo: Run a fused linear layer, check it and print its speed.
demo: all
	cmake --build $(BUILD) --target demo
	$(BUILD)/examples/demo

## test: Run the C tests, and the Python tests that need no PyTorch.
test: .venv/ready test-c test-python

## test-c: Run the C tests alone. CTEST_ARGS may choose among them.
test-c: cmocka
	$(CONFIGURE) -B $(BUILD) $(WITH_TESTS)
	cmake --build $(BUILD)
	cd $(BUILD) && ctest --output-on-failure --no-tests=error --parallel $(JOBS) $(CTEST_ARGS)

## test-python: Run those Python tests alone.
test-python: cuda-double package
	$(FIND_DOUBLE); .venv/bin/python -m pytest -q tests/python

## test-torch: Run the tests that need PyTorch, which micromamba installs in build/torch.
test-torch: torch-package cuda-double build/quantizers/ready
	$(FIND_DOUBLE); build/torch/bin/python -m pytest -q tests/torch

## test-paddle: Run the tests against real Paddle, which pip installs in build/paddle.
test-paddle: build/paddle/ready package
	.venv/bin/python -m pytest -q tests/paddle

## test-sanitize: Run the C tests under ASan with UBSan, and under TSan.
test-sanitize:
	$(MAKE) test-c BUILD=build/asan CMAKE_ARGS="$(DEBUG) -DMATFUSE_SANITIZE=address,undefined"
	$(MAKE) test-c BUILD=build/tsan CMAKE_ARGS="$(DEBUG) -DMATFUSE_SANITIZE=thread"

# The Neoverse N1 has no smmla, the Cortex-A53 no sdot either, and Haswell no AVX-VNNI. QEMU's
# masked loads fault on the lanes that they leave out, so Haswell runs no test with guarded factors.
## test-emulated: Run the C tests under QEMU, for Arm and for a CPU without AVX.
test-emulated: cmocka
	@tools/require aarch64-linux-gnu-gcc qemu-aarch64 qemu-x86_64
	$(CONFIGURE) -B $(BUILD) $(WITH_TESTS)
	cmake --build $(BUILD) --target fingerprint fingerprint_model
	$(MAKE) test-c BUILD=build/arm FOREIGN=arm64 CMAKE_ARGS="$(ON_QEMU)/aarch64.cmake"
	cd build/arm && for cpu in neoverse-n1 cortex-a53; do QEMU_CPU=$$cpu ctest --output-on-failure \
	    --parallel $(JOBS) -R 'test_(byte_families|coded_products|machine|types|vector)' || exit; done
	$(MAKE) test-c BUILD=build/nehalem CMAKE_ARGS="$(ON_QEMU)/nehalem.cmake"
	MATFUSE_TEST_FILTER='test_a_*' qemu-x86_64 -cpu Haswell,check=off build/nehalem/tests/c/test_byte_families
	tools/same-bits $(BUILD)/tests/c/fingerprint $(BUILD)/tests/c/fingerprint_model \
	    'qemu-x86_64 -cpu Nehalem $(BUILD)/tests/c/fingerprint' \
	    'qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/tests/c/fingerprint'

## test-install: Test the installed libraries, the wheel and the manual, and run Netlib's testers.
test-install: all cuda-double package
	@tools/require clang g++ dot pkg-config
	$(FIND_DOUBLE); MATFUSE_BUILD=$(abspath $(BUILD)) .venv/bin/python -m pytest -q tests/install

# What a fuzzer finds, and the inputs that it keeps for its next run, are in build/fuzz.
## fuzz: Run each fuzzer for 10 minutes, or as FUZZ_ARGS say.
fuzz: package
	@tools/require clang
	cmake -S . -B build/fuzz --log-level=WARNING -DCMAKE_TARGET_MESSAGES=OFF $(CMAKE_ARGS) \
	    -DCMAKE_C_COMPILER=clang -DMATFUSE_CUDA=OFF -DMATFUSE_FUZZ=ON
	cmake --build build/fuzz --target fuzz_tensors fuzz_graph fuzz_packed
	.venv/bin/python -m pip install --quiet atheris
	cd build/fuzz && mkdir -p tensors graph packed paddle && \
	    tests/fuzz/fuzz_tensors tensors $(FUZZ) && tests/fuzz/fuzz_graph graph $(FUZZ) && \
	    tests/fuzz/fuzz_packed packed $(FUZZ) && \
	    PYTHONPATH=$(CURDIR)/tests/support $(CURDIR)/.venv/bin/python \
	        $(CURDIR)/tests/fuzz/fuzz_paddle.py paddle $(FUZZ) $(PADDLE_FUZZ_ARGS)

## coverage: Report the lines of src/ that the C and Python tests run.
coverage: .venv/ready cmocka
	tools/coverage build/coverage $(JOBS)

## test-gpu: Run the CUDA tests and benchmarks on a real GPU. It downloads nothing.
test-gpu:
	@tools/require cc cmake
	$(CONFIGURE) -B build/gpu -DMATFUSE_CUDA=ON -DMATFUSE_GPU_TESTS=ON
	cmake --build build/gpu --target gpu_programs
	tools/test-gpu build/gpu $(CTEST_ARGS)

## lint: Run clang-format, clang-tidy, ruff and mypy.
lint: build/linters/ready cmocka
	@tools/require clang-format clang-tidy
	@echo clang-format && clang-format --dry-run --Werror $(C_FILES)
	tools/check-layers
	build/linters/bin/ruff format --check
	build/linters/bin/ruff check
	build/linters/bin/mypy
	$(CONFIGURE) -B build/lint $(WITH_TESTS) -DMATFUSE_PYTHON=ON \
	    -DPython_EXECUTABLE=$(CURDIR)/build/linters/bin/python -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	tools/tidy build/lint $(JOBS)

## format: Format the C and Python sources.
format: build/linters/ready
	@tools/require clang-format
	@echo clang-format && clang-format -i $(C_FILES)
	build/linters/bin/ruff check --select I --fix
	build/linters/bin/ruff format

## bench-setup: Install the peers that the dense benchmarks race against.
bench-setup: all build/peers/ready build/paddle/ready package torch-package
	build/torch/bin/python $(INSTALL) build-dir=build/wheel '.[charts]'

## bench: Run every benchmark, or those in RUNS, and update the manual's figures.
bench: bench-setup build/llama/ready $(addprefix build/bench/,$(BENCH_PROGRAMS))
	build/torch/bin/python $(INSTALL) build-dir=build/wheel '.[bench-models,bench-quantised]'
	build/torch/bin/python bench/measure.py $(if $(RUNS),--run $(RUNS))
	$(MAKE) figures

## figures: Make the manual's tables and charts from bench/results.json.
figures: build/torch/ready
	build/torch/bin/python -m pip install --quiet matplotlib
	build/torch/bin/python bench/figures.py

## bench-models: Race whole PyTorch models against Inductor and ONNX Runtime.
bench-models: torch-package
	build/torch/bin/python $(INSTALL) build-dir=build/wheel '.[bench-models]'
	build/torch/bin/python bench/models.py --generate
	build/torch/bin/python bench/models.py --chart build/models.svg

## bench-quantised: Race quantised products and a GGUF model against llama.cpp.
bench-quantised:
	$(MAKE) bench RUNS='quantised quantised-sweep experts minilm generation'

## bench-curves: Draw speed against size.
bench-curves: bench-setup
	build/torch/bin/python bench/curves.py --library $(BUILD)/libmatfuse.so --chart build/curves.svg

# Unless PYTHON is given, this takes an environment that another target has made. It builds the
# package with CMake alone, since pip would need the network.
ifeq ($(origin PYTHON),file)
bench-scaling: PYTHON := $(firstword $(wildcard build/torch/bin/python .venv/bin/python) $(PYTHON))
endif
## bench-scaling: Draw speed against threads, beside PyTorch and NumPy. It downloads nothing.
bench-scaling:
	@tools/require cc cmake
	$(CONFIGURE) -B build/scaling -DMATFUSE_CUDA=OFF -DMATFUSE_PYTHON=ON -U '*Python_*' \
	    -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	cmake --build build/scaling --target matfuse_python
	cmake --install build/scaling --component python --prefix build/scaling/package
	cp -R python/matfuse build/scaling/package
	PYTHONPATH=build/scaling/package$${PYTHONPATH:+:$$PYTHONPATH} \
	    $(PYTHON) bench/scaling.py --chart build/scaling.svg \
	    $(addprefix --numpy ,$(wildcard .venv/bin/python)) $(SCALING_ARGS)

## limits: Measure this machine's ceilings for arithmetic and memory.
limits: build/bench/limits
	build/bench/limits

## clean: Remove build/ and .venv/.
clean:
	rm -rf build .venv

cmocka:
	@tools/require cc cmake
	@tools/get-cmocka build/cmocka$(FOREIGN:%=-%) $(FOREIGN)

cuda-double:
	@tools/require cc cmake
	$(CONFIGURE) -B $(BUILD) -DMATFUSE_TESTS=OFF -DMATFUSE_GPU_TESTS=ON
	@if $(HAS_CUDA); then cmake --build $(BUILD) --target matfuse_cuda_on_double; fi

.venv/ready:
	@tools/require python
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --upgrade 'pip>=23.1' scikit-build-core
	@touch $@

package: .venv/ready
	@tools/require cc cmake
	.venv/bin/python $(INSTALL) build-dir=$(BUILD) '.[test]'

# The linters need the package's dependencies, but not its extension.
build/linters/ready: pyproject.toml
	@tools/require python
	$(PYTHON) -m venv $(@D)
	SKBUILD_WHEEL_CMAKE=false $(@D)/bin/python -m pip install --quiet '.[lint]'
	@touch $@

# conda-forge's PyTorch is for the CPU alone, and a small part of the size of PyPI's.
build/torch/ready:
	@tools/require micromamba
	test -x $(@D)/bin/torchrun || $(CONDA) $(CURDIR)/$(@D) python=3.12 pytorch-cpu numpy pip
	$(@D)/bin/python -m pip install --quiet scikit-build-core transformers
	@touch $@

torch-package: build/torch/ready
	@tools/require cc cmake
	build/torch/bin/python $(INSTALL) build-dir=build/wheel '.[torch-test,examples]'

# The tests use only their layers, which are plain PyTorch. On the path, they would break PEFT.
build/quantizers/ready: build/torch/ready
	BUILD_CUDA_EXT=0 build/torch/bin/python -m pip install --quiet --no-deps --no-build-isolation \
	    --upgrade --target $(@D) auto-gptq==0.7.1 autoawq==0.2.9
	@touch $@

# Paddle 3 can no longer write a transformer as .pdmodel, so Paddle 2 is installed beside it.
build/paddle/ready:
	@tools/require python
	$(PYTHON) -m venv $(@D)/2 && $(@D)/2/bin/python $(GET_PADDLE) paddlepaddle==2.6.2
	$(PYTHON) -m venv $(@D)/3 && $(@D)/3/bin/python $(GET_PADDLE) paddlepaddle==3.3.1
	@touch $@

build/peers/ready:
	@tools/require micromamba
	$(CONDA) $(CURDIR)/$(@D) mkl onednn libxsmm=1.17 blis libopenblas
	@touch $@

# Compiled for this machine, since a packaged llama.cpp may lack its vector instructions.
build/llama/ready: build/torch/ready
	CMAKE_ARGS=-DLLAVA_BUILD=OFF build/torch/bin/python -m pip install --quiet --no-deps --upgrade \
	    --no-binary llama-cpp-python --no-cache-dir --target $(@D) llama-cpp-python
	@touch $@

build/bench/limits: BENCH_FLAGS = -march=native

build/bench/%: bench/%.c all
	@mkdir -p $(@D)
	$(CC) -O2 $(BENCH_FLAGS) -fopenmp -Iinclude $< $(BUILD)/libmatfuse.a -pthread -ldl -lm -o $@
