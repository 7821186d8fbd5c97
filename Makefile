PYTHON_VERSION := $(shell cat .python-version)
# Expands to the interpreter $(1) if it exists and has the required version, and else to nothing.
select_python = $(shell $(1) --version 2>/dev/null | grep -qF 'Python $(PYTHON_VERSION).' && echo $(1))
PYTHON ?= $(or $(call select_python,python3),python$(PYTHON_VERSION))
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test test-slow test-browser test-spark test-s3 test-hdfs test-hugegraph test-ops test-arangodb lint bench

# The job on GRAPH, or on the database that ARANGODB_* names, or else on the demo graph.
run: .venv/.has-base
	@$(BIN)/athena-analytics $(if $(GRAPH),run --graph "$(GRAPH)",$(if $(ARANGODB_URL)$(ARANGODB_HOST)$(ATHENA_ANALYTICS_GRAPH),run,demo)) $(ARGS)

test: .venv/.has-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-slow: .venv/.has-dev
	$(BIN)/python -m pytest -m "slow and not browser" $(ARGS)

# Needs Chromium on PATH.
test-browser: .venv/.has-dev .venv/.has-browser
	$(BIN)/python -m pytest -m browser $(ARGS)

# Needs Java 25.
test-spark: .venv/.has-dev .venv/.has-spark
	$(BIN)/python -m pytest -m spark $(ARGS)

# Needs `minio` on PATH, from conda-forge's minio-server, and Java 25.
test-s3: .venv/.has-dev .venv/.has-spark
	$(BIN)/python -m pytest -m s3 $(ARGS)

# Needs Java 25, and Maven, which fetches Hadoop's jars into .cache.
test-hdfs: .venv/.has-dev .venv/.has-spark .venv/.has-hdfs
	$(BIN)/python -m pytest -m hdfs $(ARGS)

# Needs Maven, which fetches HugeGraph's jars into .cache, and Java 11 in JAVA_HOME: HugeGraph does
# not start on Java 25.
test-hugegraph: .venv/.has-dev
	$(BIN)/python -m pytest -m hugegraph $(ARGS)

# Needs the Kubernetes, Prometheus and workflow tools that docs/development.md lists, on PATH.
test-ops: .venv/.has-dev
	$(BIN)/python -m pytest -m ops $(ARGS)

# Needs Docker. It starts an empty server of its own, which `docker compose down` removes again.
ARANGODB_VERSION ?= 3.12
TRIAL_URL = http://127.0.0.1:85$(subst 3.,,$(ARANGODB_VERSION))
# None of the caller's variables may point these commands at another database.
TRIAL = env -i PATH="$$PATH" HOME="$$HOME" \
	ARANGODB_URL=$(TRIAL_URL) ARANGODB_DATABASE=_system ARANGODB_PASSWORD=contract
test-arangodb: .venv/.has-dev
	docker compose up --wait --force-recreate --renew-anon-volumes arangodb-$(ARANGODB_VERSION)
	$(TRIAL) $(BIN)/python cmd/load_demo.py
	$(TRIAL) $(BIN)/athena-analytics run
	$(TRIAL) $(BIN)/athena-analytics verify --strict
	ATHENA_ANALYTICS_TEST_ARANGO_URL=$(TRIAL_URL) ATHENA_ANALYTICS_TEST_ARANGO_PASSWORD=contract \
	$(BIN)/python -m pytest tests/stores/contract -k real $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# A .venv of another version, or whose interpreter was removed, is rebuilt.
ifeq ($(call select_python,$(BIN)/python),)
.PHONY: .venv/.has-python
endif
.venv/.has-python:
	@$(if $(call select_python,$(PYTHON)),,$(error Python $(PYTHON_VERSION) is required, and \
	"$(PYTHON)" is missing or another version. Install it, or pass PYTHON=/path/to/python$(PYTHON_VERSION)))
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/.has-base: .venv/.has-python pyproject.toml constraints.txt
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q athena_analytics
	@touch $@

.venv/.has-%: .venv/.has-base
	$(INSTALL) --editable ".[$*]"
	@touch $@
