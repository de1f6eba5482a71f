PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 3
SEEDS ?= 1 2 3 4 5
ROUNDS ?= 20
HISTORIES ?= 100000
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --prefer-binary --constraint constraints.txt
# Modules are compiled on first use, and that is to happen once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint check test-matrix soak image-e2e kind-e2e provider-e2e clusterctl-e2e generate bench constraints clean

help: ## List the targets
	@grep -E '^[a-z0-9-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 14

demo: $(VENV)/.demo ## Run the main job on real control planes
	@$(BIN)/capi-sync demo

test: $(VENV)/.dev ## Run the tests
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

lint: $(VENV)/.dev ## Run ruff, mypy and the import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test ## Run all that CI runs

test-matrix: ## Run the integration tests on the oldest and newest Kubernetes and Python
	tests/matrix.sh

soak: $(VENV)/.dev ## Run the heavy tests, random faults with five seeds, and 100,000 simulated histories
	$(BIN)/pytest -n $(WORKERS) --dist loadfile -m heavy --ignore=tests/soak --ignore=tests/integration/preview/test_judges.py $(PYTEST_ARGS)
	SOAK_SEEDS="$(SEEDS)" SOAK_ROUNDS=$(ROUNDS) HISTORIES=$(HISTORIES) JUDGED_FLEETS=60 $(BIN)/pytest -n $(WORKERS) --dist worksteal --timeout=0 -m '' tests/soak tests/simulation tests/integration/preview/test_judges.py $(PYTEST_ARGS)

image-e2e: $(VENV)/.dev ## As root, build the image with buildah and run the manager from it
	tests/e2e/image.sh $(BIN)/python

kind-e2e: $(VENV)/.dev ## Build the image, and test the chart in a kind cluster
	tests/e2e/kind.sh $(BIN)/python

provider-e2e: $(VENV)/.dev ## Run the example provider beside CLUSTER_API_MANAGER, with CLUSTER_API_CRDS
	@test -n "$(CLUSTER_API_MANAGER)" -a -n "$(CLUSTER_API_CRDS)" || { echo "Set CLUSTER_API_MANAGER and CLUSTER_API_CRDS"; exit 2; }
	CLUSTER_API_MANAGER="$(CLUSTER_API_MANAGER)" CLUSTER_API_CRDS="$(CLUSTER_API_CRDS)" $(BIN)/python -m benchmarks.isolated $(BIN)/pytest tests/e2e/test_provider.py

clusterctl-e2e: $(VENV)/.dev ## Install the example provider with CLUSTERCTL, the path of that program
	@test -n "$(CLUSTERCTL)" || { echo "Set CLUSTERCTL"; exit 2; }
	CLUSTERCTL="$(CLUSTERCTL)" $(BIN)/python -m benchmarks.isolated $(BIN)/pytest tests/e2e/test_clusterctl.py

generate: $(VENV)/.dev ## Write the CRDs from the models, and the manifests from the chart
	$(BIN)/capi-sync crds policy > api/crd.tmp
	mv api/crd.tmp api/capi-sync.io_nodelabelpolicies.yaml
	$(BIN)/capi-sync crds budget > api/crd.tmp
	mv api/crd.tmp api/capi-sync.io_nodechangebudgets.yaml
	$(BIN)/capi-sync crds change > api/crd.tmp
	mv api/crd.tmp api/capi-sync.io_nodechanges.yaml
	$(BIN)/python -m charts.generate

bench: $(VENV)/.dev ## Measure every performance target, beside the peers
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

# The newest cryptography and google-re2 have no wheels for older Macs, where pip then chooses.
constraints: ## Pin every dependency at its newest version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m pip freeze --exclude-editable | \
	  sed -E 's/^(cryptography|google-re2)==.*/& ; sys_platform != "darwin"/' > constraints.txt

clean: ## Remove the virtual environment
	rm -rf $(VENV)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "capi-sync needs Python 3.11 or newer: make PYTHON=python3.11")'
	@echo "Making a Python environment in $(VENV). The first run also installs packages, and fetches Kubernetes."
	@$(PYTHON) -m venv $(VENV)

# Kubernetes is fetched while pip works. Should that fail, the demo tries again and says why.
$(VENV)/.demo: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing what the demo needs into $(VENV)"
	@$(BIN)/python charts/requirements.py envtest > $(VENV)/demo.txt
	@grep -E '^(py-rattler|pyyaml|rich)' $(VENV)/demo.txt > $(VENV)/fetch.txt
	@$(INSTALL) --requirement $(VENV)/fetch.txt
	@$(BIN)/python -m envtest._binaries & trap "kill $$!; exit 130" INT TERM; \
	  $(INSTALL) --requirement $(VENV)/demo.txt && $(INSTALL) --no-deps --editable .; \
	  status=$$?; wait; exit $$status
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing capi-sync[dev] into $(VENV)"
	@$(INSTALL) --editable '.[dev]'
	@touch $@
