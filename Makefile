PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup lint test demo oracle bench

setup: .venv/ready

# torch goes first and pinned, so that nothing else pulls in a larger build.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[ray,dev]" "rsl-rl-lib==5.5.2"
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/rsl-rl-6 rsl-rl-lib==6.1.0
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

test: lint .venv/simulator-wheels/ready
	$(BIN)/pytest -n 2 --dist loadfile

demo: setup
	$(BIN)/python examples/demo.py

oracle: setup
	$(BIN)/python -m tests.golden.oracle $(if $(SEED),--seed $(SEED))

# Run it on an idle machine. `make bench QUICK=1` is shorter, and `TOPICS=codemod` picks some.
TOPICS ?= codemod records learners learners_cuda appo_run sac_race ppo learning replay commands \
	dp_schedule ray_collection
bench: setup
	$(BIN)/python -m compileall -q src migrate
	for topic in $(TOPICS); do $(BIN)/python -m benchmarks.$$topic $(if $(QUICK),--quick) || exit; done
