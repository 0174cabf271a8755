PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup lint test test-oldest test-newest demo demo-sim oracle bench gpu gpu-wheels gpu-rehearsal

setup: .venv/ready

# `make test` also trains and migrates on the oldest releases of these. `make test-oldest` has all.
LIGHT_DEPENDENCIES := click gymnasium hydra-core omegaconf pathspec rsl-rl-lib tomlkit

# torch goes first and pinned, so that nothing else pulls in a larger build.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[deploy,llm,ray,dev]" "rsl-rl-lib==5.5.2" "transformers==5.17.0"
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/rsl-rl-6 rsl-rl-lib==6.1.0
	$(BIN)/pip install --quiet --upgrade --no-deps --no-compile --target .venv/oldest \
		$$($(BIN)/python tools/floors.py $(LIGHT_DEPENDENCIES))
	$(BIN)/pip install --quiet --upgrade --no-deps --ignore-requires-python --target .venv/verl verl==0.9.1
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The add-on's tests read every release of the simulator suite that it is meant for.
.venv/simulator-wheels/ready: | .venv/ready
	for release in 1.0.0 1.1.0 1.2.0 1.3.0 1.3.1 1.3.2 1.3.3 1.3.4 1.3.5; do \
		$(BIN)/pip download --quiet --no-deps --ignore-requires-python --dest $(@D) unilab==$$release || exit; \
	done
	touch $@

# What the simulator needs to run, kept apart, as its package has the same name as ours.
SIMULATOR_NEEDS := unisim-core==1.7.4 mujoco==3.11.0 mjbatch-uni==0.2.5 etils glfw huggingface-hub \
	imageio importlib-resources lark llvmlite mediapy numba onnxruntime prettytable pyopengl tqdm \
	wcwidth zipp
.venv/simulator/ready: | .venv/ready
	$(BIN)/pip install --quiet --upgrade --no-deps --no-compile --target $(@D) $(SIMULATOR_NEEDS)
	$(BIN)/pip download --quiet --no-deps --dest $(@D)/wheels -r examples/simulator_project/requirements.txt
	touch $@

# These run on a stand-in GPU, which follows CUDA's rules on the CPU. `make gpu` uses a real one.
CUDA_TESTS = $(shell grep -rl --include='test_*.py' mark.cuda tests)
# The demo records its project on the real old package.
.venv/unilab-rl/ready: | .venv/ready
	$(BIN)/pip install --quiet --upgrade --no-deps --target $(@D) unilab-rl==1.2.1
	touch $@

test: lint .venv/unilab-rl/ready .venv/simulator-wheels/ready .venv/simulator/ready
	OMP_NUM_THREADS=1 PYTHONPATH=tests/standin_cuda $(BIN)/pytest -n 2 -m cuda $(CUDA_TESTS)
	$(BIN)/pytest -n 2 --dist loadfile -m "not cuda"

# Each end of every declared range, in an environment of its own. Their torch is a CUDA build of
# several GB. `TESTS=tests/training` picks some tests.
TESTS ?= tests/golden/test_training.py tests/golden/test_codemod.py tests/migrate tests/rl tests/training
TEST_TOOLS := hatchling hypothesis pytest pytest-timeout pytest-xdist syrupy uvloop
.venv/ends/oldest/ready: PINS = $$($(BIN)/python tools/floors.py)
.venv/ends/%/ready: pyproject.toml | .venv/ready
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --editable ".[deploy,llm,ray]" $(PINS) $(TEST_TOOLS)
	touch $@

test-oldest test-newest: test-%: .venv/ends/%/ready
	PATH="$(CURDIR)/$(<D)/bin:$$PATH" $(<D)/bin/pytest -n 2 --dist loadfile -m "not cuda" \
		--ignore tests/training/test_tasks.py $(TESTS)

demo: setup .venv/unilab-rl/ready
	$(BIN)/python examples/demo.py

demo-sim: .venv/simulator/ready
	$(BIN)/python -m examples.demo_sim

oracle: setup
	$(BIN)/python -m tests.golden.oracle $(if $(SEED),--seed $(SEED))

# Run it on an idle machine. `make bench QUICK=1` is shorter, and `TOPICS=codemod` picks some.
TOPICS ?= codemod records learners appo_run ppo replay commands snapshot dp_schedule \
	ray_collection grpo_race
bench: setup
	$(BIN)/python -m compileall -q src migrate
	for topic in $(TOPICS); do $(BIN)/python -m benchmarks.$$topic $(if $(QUICK),--quick) || exit; done

# Run this with a network, and take the clone to the GPU. `THERE='--help'` shows how to describe it.
gpu-wheels: setup
	$(BIN)/python -m benchmarks.gpu.wheels $(THERE)

# Needs a Python that has PyTorch with CUDA, and no network. `RACES=sac` runs only that race, and
# keeps its kernels, so that each run goes on compiling where the last one ran out of time.
ONLY_RACES = $(if $(RACES),--races $(RACES) --kernels .gpu/kernels)
gpu:
	@test -d .wheels || { echo "Run 'make gpu-wheels' first, on a machine with a network."; exit 2; }
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target .gpu/site .wheels/*.whl
	PYTHONPATH=$(CURDIR)/src:$(CURDIR)/migrate:$(CURDIR)/.gpu/site $(PYTHON) -m benchmarks.gpu \
		$(if $(LIMIT),--limit $(LIMIT)) $(ONLY_RACES)

gpu-rehearsal: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.gpu --rehearse --limit 1800 $(ONLY_RACES)
