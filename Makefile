PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet
PYTEST := $(BIN)/pytest -q -n 2 --dist loadfile
CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge
TORCH := torch==2.16.0

# Without cached bytecode, each job under test would compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench score
.PHONY: test-browser test-collector test-faults test-frameworks test-mindspore test-native test-stack

demo: .venv/.installed
	$(BIN)/otel-ascend simulate --ranks 4 --steps 60

test: .venv/.dev .venv-torch/.installed
	$(PYTEST) -m "not (collector or frameworks or mindspore or native or stack or browser or faults)"

test-collector: .venv/.dev .venv-torch/.installed .tools/otelcol
	$(PYTEST) -m collector

# The stories mostly wait, so the other files run beside them.
test-stack: .venv/.dev .venv-torch/.installed .tools/otelcol .tools/stack/.installed
	$(PYTEST) -m stack

test-faults: .venv/.dev .venv-torch/.installed .venv-oldest/.installed
	$(BIN)/pytest -q -n 2 -m faults

test-browser: .venv/.dev
	$(PYTEST) -m browser

test-frameworks: .venv/.dev .venv-frameworks/.installed
	$(PYTEST) -m frameworks

test-mindspore: .venv/.dev .venv-mindspore/.installed
	$(PYTEST) -m mindspore

test-native: .venv/.dev .tools/aarch64/.installed
	$(PYTEST) -m native

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/generate.py
	$(BIN)/python collector-config/generate

bench: .venv/.dev .venv-torch/.installed .venv-frameworks/.installed .venv-mindspore/.installed \
		.venv-peer/.installed .tools/otelcol .tools/stack/.installed
	for script in benchmarks/bench_*.py; do $(BIN)/python $$script || exit; done

score: .venv/.installed .venv-torch/.installed .venv-peer/.installed
	for set in simulated real traceml; do $(BIN)/python benchmarks/score_findings.py $$set || exit; done

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.installed: pyproject.toml $(wildcard otel_ascend/bridge/native/*.[ch]) | $(BIN)/uv
	$(INSTALL) --python .venv --reinstall-package otel-ascend --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(INSTALL) --python .venv --editable ".[dev]"
	touch $@

# Jobs under test run in environments of their own, as users' jobs do.
.venv-torch/.installed: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D) $(TORCH)
	touch $@

.venv-frameworks/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D) $(TORCH) transformers accelerate lightning ipython "megatron-core>=0.14" \
		opentelemetry-distro --editable .
	touch $@

# MindSpore is built for Python 3.10 to 3.12 only.
.venv-mindspore/.installed: | $(BIN)/uv
	$(CONDA) --prefix $(CURDIR)/$(@D) python=3.10
	$(INSTALL) --python $(@D)/bin/python mindspore==2.10.0 "numpy<2" setuptools
	touch $@

.venv-oldest/.installed: | $(BIN)/uv
	$(CONDA) --prefix $(CURDIR)/$(@D) python=3.9
	$(INSTALL) --python $(@D)/bin/python torch "numpy<2" "protobuf==3.20.*"
	touch $@

.venv-peer/.installed: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D) $(TORCH) numpy traceml-ai msprof-analyze
	touch $@

.tools/aarch64/.installed:
	$(CONDA) --prefix $(CURDIR)/$(@D) gcc_impl_linux-aarch64
	touch $@

.tools/otelcol: $(wildcard tests/collector/otelcol/*)
	cd tests/collector/otelcol && CGO_ENABLED=0 \
		go build -ldflags=-s -gcflags=all=-dwarf=false -o $(CURDIR)/$@ .

.tools/stack/.installed: tests/stack/install.sh
	bash $<
