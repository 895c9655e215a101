PYTHON ?= python3
TEST_WORKERS ?= 4
BIN := .venv/bin
READY := .venv/.installed
PYTEST = "$(BIN)/python" -m pytest
LOCK := .venv-lock/bin/uv pip compile --quiet --universal --python-version 3.10 --no-annotate \
	--custom-compile-command 'make lock'
VERBS := deploy status logs attach wait kill restart resume tensorboard free-ports runs hosts \
	show doctor pull clean-runs

# These reach scripts/verb.py through the environment, so neither make nor a shell expands them.
$(foreach name,HOSTS P PORTS RUN JOB INVENTORY ARGS,\
	$(eval override export $(name) := $$(value $(name))))

define HELP
Set-up and development
  make demo         Train the example on this machine
  make test         Install what the tests need, and run them
  make test-all     Also test against torch, TensorFlow, JAX and Slurm (a large download)
  make test-heavy   Only the tests that test-all adds
  make test-gpu     A short suite on this machine's own card [GPU_PYTHON=a Python with torch]
  make soak         The long fault suite (needs root)
  make bench        The benchmarks (needs root)
  make lint         ruff, mypy and the import layers
  make lock         Regenerate the lock files from pyproject.toml

Runs
  make deploy       [HOSTS=gpu1,gpu2] [JOB=FILE]
  make status       [P=w-3]
  make logs         [P=w-3]
  make attach       [P=w-3]
  make wait
  make kill         [P=w-3]
  make restart      P=w-3
  make resume
  make tensorboard
  make pull         [P=PATH]
  make runs
  make clean-runs   Delete the folders of ended runs, after asking

Hosts
  make hosts        [HOSTS=gpu1,gpu2]
  make doctor       [HOSTS=gpu1,gpu2]
  make free-ports   PORTS=12222-12230 [HOSTS=gpu1,gpu2]

RUN=NAME picks a run, INVENTORY=FILE a hosts.yaml, and ARGS adds flags: make logs ARGS='-f -n 50'
endef

.PHONY: help demo test test-all test-heavy test-gpu soak bench lint lock system-packages $(VERBS)
.NOTPARALLEL:

help:
	@$(info $(HELP)):

$(VERBS): $(READY)
	@exec "$(BIN)/python" scripts/verb.py $(patsubst clean-runs,clean,$@)

demo: $(READY)
	@echo 'To see the curves, now or afterwards, run `make tensorboard` in another terminal.'
	@"$(BIN)/inv" deploy --hosts gpu1,gpu2 --set steps=300000 --foreground
	@echo 'The demo has ended. `make tensorboard` shows its curves, and `make logs` its output.'

test: $(READY) system-packages
	$(PYTEST) -n $(TEST_WORKERS)

test-all: test test-heavy

test-heavy: $(READY) .venv-all/.installed system-packages
	@scripts/system-packages slurm
	@scripts/python38 "$(BIN)/python"
	@scripts/apptainer
	$(PYTEST) -n 2 -m '(frameworks or slurm or slow) and not soak'

test-gpu: $(READY)
	USE_REAL_CARD=1 $(PYTEST) -m frameworks tests/gpu

soak: $(READY) system-packages
	$(PYTEST) -n $(TEST_WORKERS) -m soak

bench: $(READY) system-packages
	@scripts/system-packages bench
	"$(BIN)/python" -m benchmarks

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

lock:
	@scripts/venv "$(PYTHON)" .venv-lock uv
	$(LOCK) pyproject.toml --extra tensorboard --group dev -o requirements/dev.lock
	$(LOCK) --group frameworks -c requirements/dev.lock --no-emit-package torch \
		--torch-backend cpu -o requirements/frameworks.lock

system-packages:
	@scripts/system-packages test

$(READY): requirements/dev.lock pyproject.toml
	@scripts/venv "$(PYTHON)" .venv -r requirements/dev.lock -e .
	@touch $@

# With its dependencies, accelerate would bring the CUDA build of torch.
.venv-all/.installed: requirements/frameworks.lock scripts/cpu-torch
	@scripts/venv "$(PYTHON)" .venv-all --no-deps -r requirements/frameworks.lock
	@scripts/cpu-torch .venv-all
	@touch $@
