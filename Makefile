PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# The bindings for the GPU that is present. NVIDIA's must match the driver's major version.
CUDA_MAJOR := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p')
CUBLAS := $(if $(filter 12,$(CUDA_MAJOR)),nvidia-cublas-cu12,'nvidia-cublas==$(CUDA_MAJOR).*')
FOR_NVIDIA := $(if $(CUDA_MAJOR),-e '.[cuda]' 'cuda-bindings==$(CUDA_MAJOR).*' $(CUBLAS))
FOR_AMD := $(if $(wildcard /dev/kfd),-e '.[rocm]')
GPU := $(CUDA_MAJOR)$(wildcard /dev/nvidiactl /dev/kfd)

# The tests start hundreds of processes, in each of which idle BLAS and OpenMP threads would spin before they sleep.
FOR_TESTS := OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=PASSIVE
# malloc keeps freed arrays of up to 32 MiB for reuse, as asking the system for new pages each time is slow.
FOR_TESTS += MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456
FOR_TESTS += QUICK_TEST_PROCESSES=1
QUICK_PROCESSES := tests/support/quick_processes.pth
SITE_PACKAGES = $(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')

.PHONY: run test lint rig test-tunableop hardware-report dev
.PHONY: rig-sid rig-experimental rig-mi300x rig-mi300x-sid rig-migraphx rig-tunableop
.PHONY: test-rocblas rig-rocblas-sid rig-rocblas-experimental

run: $(VENV)/.base  ## Tune the example workload. With no GPU, also plan a model for one
ifneq ($(GPU),)
	$(BIN)/gemmtune tune examples/workload.csv
else
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/tour.sh $(VENV)/tour.db
endif
	@printf '\nNext, after `. $(BIN)/activate`:\n'
	@printf '  %-56s %s\n' \
		'gemmtune plan YOUR_MODEL/config.json --tokens graph' 'what tuning it would take; needs no GPU' \
		'gemmtune run --record workload.jsonl -- python app.py' "record a PyTorch program's GEMMs" \
		'gemmtune tune workload.jsonl' 'tune them on its GPU' \
		'gemmtune bench -- python app.py' 'measure what the program gains'

# Files run in name order. By default xdist starts those with few tests last, and ours are the slow ones.
# Many tests wait for a process or a timeout, so one more worker than cores keeps the cores busy.
test: dev  ## A test that needs a missing part (GPU, rig, PostgreSQL, Chromium, PyTorch) skips and says so
	$(FOR_TESTS) $(BIN)/python -m pytest --numprocesses $$(($$(nproc) + 1)) --maxprocesses 4 \
		--dist loadfile --no-loadscope-reorder $(ARGS)

lint: dev  ## mypy needs PyTorch in the environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

rig: rig-mi300x rig-migraphx  ## Two real hipBLASLt builds and MIGraphX over a stand-in runtime; needs Debian

rig-sid rig-experimental: rig-%:
	tests/rig/setup.sh .rig/$* $*

rig-mi300x: rig-experimental
	tests/rig/mi300x.sh .rig/mi300x .rig/experimental

rig-mi300x-sid: rig-sid
	tests/rig/mi300x.sh .rig/mi300x-sid .rig/sid

rig-migraphx: rig-sid
	tests/consumers/build_migraphx.sh .rig/migraphx .rig/sid

rig-rocblas-sid rig-rocblas-experimental: rig-rocblas-%: rig-%
	tests/rig/rocblas.sh .rig/rocblas-$* .rig/$*

rig-tunableop: rig-mi300x rig-rocblas-experimental
	tests/consumers/build_tunableop.sh .rig/tunableop .rig/experimental .rig/rocblas-experimental

test-rocblas: dev rig rig-rocblas-sid rig-rocblas-experimental  ## Two real rocBLAS builds on the rig; downloads 600 MB
	GEMMTUNE_TEST_REQUIRE=rig,rocblas $(BIN)/python -m pytest tests/rocblas $(ARGS)

test-tunableop: dev rig-tunableop  ## PyTorch's own TunableOp code loads an export; downloads PyTorch for CUDA, over 5 GB
	GEMMTUNE_TEST_REQUIRE=rig,rocblas,tunableop $(BIN)/python -m pytest tests/consumers/test_tunableop.py $(ARGS)

hardware-report:  ## Run in an environment that has gemmtune, pytest, hypothesis, psutil, Transformers and PyTorch for the GPU
	$(PYTHON) -m benchmarks.hardware_report

dev: $(VENV)/.dev

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gemmtune needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e . $(FOR_NVIDIA) $(FOR_AMD)
	@touch $@

# Triton is pinned here, since a pin in constraints.txt would clash with that of a PyTorch for GPUs.
$(VENV)/.dev: pyproject.toml constraints.txt $(QUICK_PROCESSES) | $(BIN)/python
	$(INSTALL) -e '.[cuda,rocm,postgres,ray,triton,test,lint]' triton==3.6.0 $(FOR_NVIDIA)
	cp $(QUICK_PROCESSES) $(SITE_PACKAGES)
	@touch $@ $(VENV)/.base
