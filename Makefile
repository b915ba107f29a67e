# The front door. Everything that it makes goes in build/.
PYTHON ?= python3
VENV := build/venv
BIN := $(CURDIR)/$(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
OFFLINE := scripts/offline
WERROR := $(if $(CI),ON,OFF)
DEMO := build/demo

PACKAGE_FILES := CMakeLists.txt pyproject.toml $(shell find cmake include src python -name __pycache__ -prune -o -print)
C_FILES := $(shell find include src tests bench -name '*.[ch]')
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-c test-python lint format bench clean

demo: build/installed
	$(OFFLINE) $(BIN)/rayscope run -o $(DEMO) -- $(BIN)/python examples/demo.py
	@echo; echo "Hot functions in the pipeline's tasks:"
	@$(BIN)/rayscope top $(DEMO) --mode cpu --task MapBatches -n 8
	@$(BIN)/rayscope flame $(DEMO) --mode cpu --task MapBatches -o $(DEMO)/flame.svg
	@$(BIN)/rayscope export $(DEMO) --format chrome -o $(DEMO)/timeline.json
	@echo; echo "Open $(DEMO)/flame.svg in a browser, and $(DEMO)/timeline.json at https://ui.perfetto.dev"
	@echo "For more: $(VENV)/bin/rayscope spans $(DEMO)"

test: test-c test-python

test-c: build/tools
	scripts/test-c build/asan address,undefined
	scripts/test-c build/tsan thread -L concurrent

test-python: build/installed build/tools
	$(OFFLINE) $(BIN)/pytest -q $(ARGS)

lint: build/tools
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	$(BIN)/mypy
	$(BIN)/mypy python/rayscope/_trace.py  # Its stub hides it from the run above.
	$(BIN)/cmake -S . -B build/lint -G Ninja -DRAYSCOPE_TESTS=ON -DPython_EXECUTABLE=$(BIN)/python >/dev/null
	@echo $(filter %.c,$(C_FILES)) | xargs -n 1 -P "$$(nproc)" $(BIN)/clang-tidy --quiet -p build/lint

format: build/tools
	@$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff format --quiet

bench: build/installed build/tools
	$(PIP) py-spy viztracer
	$(OFFLINE) $(BIN)/python bench/span_cost.py
	$(OFFLINE) $(BIN)/python bench/sampler_cost.py
	$(OFFLINE) $(BIN)/python bench/demo_overhead.py

clean:
	rm -rf build

build/environment: scripts/setup
	scripts/setup build $(PYTHON)
	$(PYTHON) -m venv $(VENV)
	$(PIP) scikit-build-core cmake ninja 'ray[data]'
	touch $@

build/installed: build/environment $(PACKAGE_FILES)
	$(PIP) --no-build-isolation --no-deps --config-settings=build-dir=build/wheel \
		--config-settings=cmake.define.RAYSCOPE_WERROR=$(WERROR) .
	touch $@

build/tools: build/environment requirements-dev.txt
	scripts/setup test $(PYTHON)
	$(PIP) -r requirements-dev.txt
	touch $@
