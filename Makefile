PYTHON ?= python3
BIN = .venv/bin
# An editable install compiles only the splicer.
BUILD_INPUTS = pyproject.toml setup.py $(wildcard streamfsm/wire/fastpath/*.p[xy][ix])
# A wheel compiles the stream modules too. This unpacks one, and PYTHONSAFEPATH keeps the checkout from shadowing it.
WHEEL = build/wheel
ON_WHEEL = PYTHONPATH=$(CURDIR)/$(WHEEL):$(CURDIR) PYTHONSAFEPATH=1

.PHONY: demo test test-wheel lint e2e fuzz mutate packaging bench bench-short compare docs

demo: .venv/demo
	$(BIN)/streamfsm --version
	@printf '\n== A finished answer: its call is released ==\n'
	$(BIN)/streamfsm trace examples/recordings/tool-call.sse
	@printf '\n== The same answer, cut inside "rm -r build/cache": no call is released ==\n'
	$(BIN)/streamfsm trace examples/recordings/cut.sse || test $$? = 3
	@printf '\n== Its last event, as the client gets it ==\n'
	$(BIN)/streamfsm translate examples/recordings/cut.sse | tail -n 3
	@printf '== A real HTTP request through the proxy ==\n'
	$(BIN)/python examples/demo.py

test: .venv/dev
	$(BIN)/pytest -q -n auto --dist loadfile

test-wheel: $(WHEEL)
	$(ON_WHEEL) $(BIN)/pytest -q -n auto --dist loadfile -o pythonpath=

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: .venv/dev
	tests/e2e/run $(BIN)/python -q -n auto --dist loadfile

fuzz: .venv/dev
	fuzz/run $(BIN)/python $(SECONDS_EACH)

mutate: .venv/dev
	$(BIN)/python -m fuzz.mutate

packaging: .venv/dev
	tests/packaging/run $(BIN)/python

bench: .venv-bench/ready $(WHEEL)
	$(ON_WHEEL) .venv-bench/bin/python -m benchmarks.run
	$(ON_WHEEL) $(BIN)/python -m benchmarks.interfaces --save
	$(ON_WHEEL) $(BIN)/python -m benchmarks.middleware
	$(ON_WHEEL) $(BIN)/python -m benchmarks.sessions --save

bench-short: $(WHEEL)
	$(ON_WHEEL) $(BIN)/python -m benchmarks.run --short
	$(ON_WHEEL) $(BIN)/python -m benchmarks.proxy --quick
	$(ON_WHEEL) $(BIN)/python -m benchmarks.sessions --quick
	$(ON_WHEEL) $(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.scaling

compare: .venv-bench/ready
	tests/e2e/install .venv-bench/bin/python
	.venv-bench/bin/python -m benchmarks.compare

docs: .venv/dev
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q -e '.[server]'
	touch $@

.venv/dev: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

$(WHEEL): $(BUILD_INPUTS) $(wildcard build_support/*.*) $(shell find streamfsm -name '*.py' -o -name '*.toml' -o -name '*.json') | .venv/dev
	rm -rf $@ build/lib.*
	$(BIN)/pip install -q --no-deps --target $@ .

.venv-bench/ready: $(BUILD_INPUTS) benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e '.[server]' -r benchmarks/requirements.txt
	touch $@
