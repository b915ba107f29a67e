# The front door. Everything that it makes goes in build/.
PYTHON ?= python3
VENV := build/venv
BIN := $(CURDIR)/$(VENV)/bin
INSTALL := pip install --quiet --disable-pip-version-check
PIP := $(BIN)/$(INSTALL)
OFFLINE := scripts/offline
WERROR := $(if $(CI),ON,OFF)
DEMO := build/demo
# Over a year older than the newest, which is the other one that is tested.
OLD_RAY := 2.49.2
OLD_BIN := $(CURDIR)/build/old-ray/bin
OLD_RAY_TESTS := tests/test_ray_timeline.py tests/test_ray_launchers.py tests/test_ray_cluster.py \
	tests/test_ray_local.py \
	-k 'timeline or arrows or in_turn or demo or (launchers and not Profiling and not True)'

PACKAGE_FILES := CMakeLists.txt pyproject.toml $(shell find cmake include src python -name __pycache__ -prune -o -print)
C_FILES := $(shell find include src tests bench -name '*.[ch]')
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-c test-python test-old-ray lint format bench clean

demo: build/installed
	$(OFFLINE) $(BIN)/rayscope run -o $(DEMO) -- $(BIN)/python examples/demo.py
	@echo; echo "Hot functions in the pipeline's tasks:"
	@$(BIN)/rayscope top $(DEMO) --mode cpu --task MapBatches -n 8
	@$(BIN)/rayscope flame $(DEMO) --mode cpu --task MapBatches -o $(DEMO)/flame.svg
	@$(BIN)/rayscope export $(DEMO) --format chrome -o $(DEMO)/timeline.json
	@echo; echo "Open $(DEMO)/flame.svg in a browser, and $(DEMO)/timeline.json at https://ui.perfetto.dev"
	@echo "For more: $(VENV)/bin/rayscope spans $(DEMO)"

test: test-c test-python test-old-ray

test-c: build/tools
	scripts/test-c build/asan address,undefined
	scripts/test-c build/tsan thread -L concurrent

test-python: build/installed build/tools
	$(OFFLINE) $(BIN)/pytest -q $(ARGS)

test-old-ray: build/old-ray/installed
	PATH=$(OLD_BIN):$$PATH $(OFFLINE) $(OLD_BIN)/pytest -q $(OLD_RAY_TESTS) $(ARGS)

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
	scripts/setup bench $(PYTHON)
	$(PIP) py-spy viztracer
	$(OFFLINE) $(BIN)/python bench/c_span_cost.py
	$(OFFLINE) $(BIN)/python bench/span_cost.py
	$(OFFLINE) $(BIN)/python bench/sampler_cost.py
	$(OFFLINE) $(BIN)/python bench/demo_overhead.py
	$(OFFLINE) $(BIN)/python bench/task_rate.py
	$(OFFLINE) $(BIN)/python bench/million_tasks.py

clean:
	rm -rf build

build/environment: scripts/setup
	scripts/setup build $(PYTHON)
	$(PYTHON) -m venv $(VENV)
	$(PIP) scikit-build-core cmake ninja 'ray[data]'
	touch $@

build/installed: build/environment $(PACKAGE_FILES)
	rm -rf build/dist
	$(BIN)/pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps \
		--config-settings=build-dir=build/wheel \
		--config-settings=cmake.define.RAYSCOPE_WERROR=$(WERROR) --wheel-dir build/dist .
	$(PIP) --force-reinstall build/dist/*.whl
	touch $@

build/old-ray/environment: build/tools
	$(PYTHON) -m venv build/old-ray
	$(OLD_BIN)/$(INSTALL) 'ray[data,default]==$(OLD_RAY)' 'click<8.3' 'pandas<3' 'pyarrow<22' \
		hypothesis pytest pytest-timeout uv xxhash zstandard
	touch $@

build/old-ray/installed: build/old-ray/environment build/installed
	$(OLD_BIN)/$(INSTALL) --force-reinstall build/dist/*.whl
	touch $@

build/tools: build/environment requirements-dev.txt
	scripts/setup test $(PYTHON)
	$(PIP) -r requirements-dev.txt
	touch $@
