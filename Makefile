# Tools and build output stay outside the source tree, so every checkout shares them.
ELBOW_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/elbow
CARGO_TARGET_DIR ?= $(ELBOW_CACHE)/target
export ELBOW_CACHE CARGO_TARGET_DIR

CASES ?= ../shared/$(if $(filter lbc-cases,$@),upstream-cases,kops-cases)
HISTORIES ?= 100000
WORKERS ?= 4

TOOLS := $(ELBOW_CACHE)/tools
RELEASE := $(ELBOW_CACHE)/release
PYTHON := scripts/python
RIG := tests/conformance/run --controller '$(CURDIR)/tests/controller'

.PHONY: help build test test-unit test-model test-integration quick demo local lint lint-rust
.PHONY: lint-python lint-template lint-shell test-upgrade test-peers lint-packaging conformance conformance-1
.PHONY: conformance-2 kops-cases lbc-cases soak bench dist live-test stack

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-17s %s\n", $$1, $$2 }' Makefile

build: ## Build every binary (debug), and install the local AWS
	scripts/tools harness ministack
	cargo build --locked

# The integration tests spend much of their time waiting, so the model runs beside them.
test: test-unit ## Run the unit, property, model and integration tests
	$(MAKE) --no-print-directory -k -j2 -o test-unit test-integration test-model

test-unit: build
	cargo test --locked

test-model: test-unit
	cargo test -p elbow-sim --profile model --locked -- --show-output

test-integration: test-unit ## Only those against the local AWS (WORKERS=4; ARGS go to pytest)
	scripts/tools sam
	@if [ "$$(uname)" = Linux ] && command -v micromamba >/dev/null; then \
		scripts/tools kube kube-current helm; \
	else \
		echo "Tests against a real API server need Linux and micromamba, and will be skipped."; \
	fi
	$(PYTHON) -m pytest --numprocesses=$(WORKERS) --dist=worksteal $(ARGS)

test-upgrade: build ## Upgrade the last release's stack and relay to this one (Linux, micromamba)
	scripts/tools kube helm sam
	scripts/released
	$(PYTHON) -m pytest tests/upgrade $(ARGS)

test-peers: build ## Follow both migrations with PEER_LBC and PEER_PROVIDER (Linux, micromamba)
	scripts/tools kube-current
	tests/conformance/isolated $(PYTHON) -m pytest tests/peers $(ARGS)

demo: ## See elbow at work on a local AWS
	@echo "Building elbow. The first time, that takes up to 20 minutes on two cores, and prints little."
	@scripts/tools harness ministack sam
	@cargo build --locked --quiet
	@$(PYTHON) -m harness.demo

local: build ## Keep a local AWS up, for `cargo lambda watch` and the CLI
	scripts/tools cargo-lambda
	$(PYTHON) -m harness.local

stack: ## Write template.yaml, the CDK properties and the docs' tables from stack/
	SNAPSHOTS=overwrite cargo test -p elbow-stack --locked --test written

quick: ## Test the planners and parsers, in seconds and without the AWS SDK
	cargo test -p elbow-core --locked

lint: lint-python lint-template lint-shell lint-packaging lint-rust ## Run every linter

lint-rust:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

lint-python:
	scripts/tools harness lint
	'$(TOOLS)/lint/bin/ruff' format --check --no-cache
	'$(TOOLS)/lint/bin/ruff' check --no-cache
	'$(TOOLS)/lint/bin/mypy' --python-executable '$(TOOLS)/harness/bin/python' \
		--cache-dir '$(ELBOW_CACHE)/mypy'

lint-template:
	scripts/tools harness sam
	'$(TOOLS)/harness/bin/cfn-lint' template.yaml
	$(PYTHON) -m harness.sam validate --lint

lint-shell:
	scripts/tools lint
	git grep -lE '^#!(/bin/sh|/usr/bin/env bash)$$' -- ':!*.md' | xargs '$(TOOLS)/lint/bin/shellcheck' -x

lint-packaging:
	scripts/lint-packaging

# Each half has its own API server and AWS, and spends most of its time waiting.
conformance: build ## Compare with recordings of Kubernetes' controller and LBC (Linux, micromamba)
	scripts/tools kube
	$(MAKE) --no-print-directory -k -j2 conformance-1 conformance-2
	$(RIG) --dir tests/conformance/reports

conformance-1 conformance-2: conformance-%:
	$(RIG) --shard $*/2
	$(RIG) --shard $*/2 --dir tests/conformance/lbc
	$(RIG) --shard $*/2 --dir tests/conformance/ingress

kops-cases: build ## Compare API load balancers with what kops makes (CASES=DIR)
	$(PYTHON) -m harness.kops_cases '$(CASES)'

lbc-cases: ## Compare with the AWS Load Balancer Controller's expected values (CASES=DIR)
	@cargo run --quiet -p elbow-sim --profile model --locked --bin lbc-cases -- '$(CASES)'

soak: ## Run many random histories against the strict model of AWS (HISTORIES=100000)
	ELBOW_HISTORIES=$(HISTORIES) cargo test -p elbow-sim --profile model --locked --test histories -- --nocapture

bench: ## Measure release builds, beside PEER_LBC and PEER_PROVIDER if set (Linux, micromamba)
	scripts/tools harness ministack kube kube-current cargo-lambda
	PATH='$(TOOLS)/cargo-lambda/bin':"$$PATH" CARGO_TARGET_DIR='$(RELEASE)' \
		cargo lambda build --release --locked
	PATH='$(TOOLS)/cargo-lambda/bin':"$$PATH" CARGO_TARGET_DIR='$(RELEASE)' \
		cargo lambda build --release --locked --example baseline
	@# cargo-lambda moves each program to lambda/NAME/bootstrap.
	mkdir -p '$(RELEASE)/bench/examples'
	cd '$(RELEASE)/lambda' && for name in *; do cp -f "$$name/bootstrap" "../bench/$$name" || exit; done
	mv '$(RELEASE)/bench/baseline' '$(RELEASE)/bench/examples'
	ELBOW_BINARIES='$(RELEASE)/bench' $(PYTHON) -m harness.bench $(ARGS)
	cargo run -p elbow-sim --profile model --locked --bin bench -- --largest

dist: ## Build what users deploy without compiling, in dist/
	scripts/dist

live-test: ## Try dist/ in a scratch VPC of a real account; asks first (ACCOUNT=ID)
	scripts/tools harness
	exec $(PYTHON) -m live --account='$(ACCOUNT)' --client='$(CLIENT)' --remove='$(REMOVE)'
