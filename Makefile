# Every target sets up its own virtual environment, so Python 3.11+ and make are all it takes.
PYTHON ?= python3
VENV ?= .venv
SERVERS ?= .venv-servers
BIN := $(VENV)/bin
# Tests start many Python processes, and each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo chat test lint bench bench-admission bench-store bill soak endurance test-lowest test-newest test-postgres test-langgraph test-servers test-thinking

demo: $(VENV)/demo.stamp
	LIVE=$(LIVE) $(BIN)/python examples/agent.py

chat: $(VENV)/chat.stamp
	LIVE=$(LIVE) $(BIN)/python examples/chat_backend.py $(ARGS)

test: lint
	$(BIN)/pytest -q -n auto $(ARGS)

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks $(ARGS)

bench-admission: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks.admission $(ARGS)

bench-store: $(VENV)/postgres.stamp
	integration_tests/with_postgres.sh $(BIN)/python -m benchmarks.store

bill: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks.bill $(ARGS)

soak: $(VENV)/dev.stamp
	SIMULATION_SEEDS=1000 $(BIN)/pytest -q -n auto tests/admission/test_simulation.py
	$(BIN)/python -m benchmarks.soak $(ARGS)

endurance: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks.endurance $(ARGS)

test-lowest: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(VENV)-lowest
	$(BIN)/uv pip install -q --python $(VENV)-lowest --resolution lowest-direct -e ".[dev]"
	$(VENV)-lowest/bin/pytest -q -n auto

test-newest: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(VENV)-newest
	$(BIN)/uv pip install -q --python $(VENV)-newest -e ".[dev]"
	$(BIN)/uv pip install -q --python $(VENV)-newest --upgrade-package langchain-core langchain-core
	$(VENV)-newest/bin/pytest -q -n auto

# Needs Debian's `postgresql` and `pgbouncer` packages.
test-postgres: $(VENV)/postgres.stamp
	integration_tests/with_postgres.sh $(BIN)/pytest -q -k postgres \
		integration_tests/test_checkpoints.py integration_tests/test_spend_*.py

# LangGraph's server pins many packages, so it gets an environment of its own.
test-langgraph: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(VENV)-langgraph
	$(BIN)/uv pip install -q --python $(VENV)-langgraph -e ".[agents,sql,testing]" \
		"langgraph-cli[inmem]>=0.4.40" hypothesis pytest pytest-asyncio pytest-benchmark pytest-socket
	$(VENV)-langgraph/bin/pytest -q servers/test_langgraph.py $(ARGS)

# Needs micromamba, and about 4 GB in $(SERVERS).
test-servers: $(VENV)/dev.stamp $(addprefix $(SERVERS)/,llama ollama litellm smol.gguf)
	micromamba list -p $(abspath $(SERVERS))/llama | grep ' llama.cpp '
	micromamba list -p $(abspath $(SERVERS))/ollama | grep ' ollama '
	$(BIN)/uv pip list -q --python $(SERVERS)/litellm | grep '^litellm '
	SERVERS=$(SERVERS) $(BIN)/pytest -q servers/test_hosts.py $(ARGS)

# Needs micromamba, a download of 6 GB, and about 2 GB in $(SERVERS).
test-thinking: $(VENV)/dev.stamp $(addprefix $(SERVERS)/,ollama thinker.gguf)
	micromamba list -p $(abspath $(SERVERS))/ollama | grep ' ollama '
	SERVERS=$(SERVERS) $(BIN)/pytest -q --durations=0 servers/test_thinking.py $(ARGS)

$(SERVERS)/llama: PACKAGE = llama.cpp
$(SERVERS)/ollama: PACKAGE = ollama
$(SERVERS)/llama $(SERVERS)/ollama:
	micromamba create -y -q -p $(abspath $@) -c conda-forge '$(PACKAGE)=*=cpu*'

$(SERVERS)/litellm: | $(BIN)/uv
	$(BIN)/uv venv -q --python $(BIN)/python $@
	$(BIN)/uv pip install -q --python $@ 'litellm[proxy]' || { rm -r $@; false; }

$(SERVERS)/smol.gguf: MODEL = HuggingFaceTB/SmolLM2-360M-Instruct
$(SERVERS)/thinker.gguf: MODEL = HuggingFaceTB/SmolLM3-3B
$(SERVERS)/smol.gguf $(SERVERS)/thinker.gguf: | $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(SERVERS)/gguf
	$(BIN)/uv pip install -q --python $(SERVERS)/gguf gguf huggingface_hub ml_dtypes safetensors
	HF_HUB_DISABLE_TELEMETRY=1 $(SERVERS)/gguf/bin/python servers/make_gguf.py $(MODEL) $@.part
	mv $@.part $@

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --disable-pip-version-check uv

$(VENV)/demo.stamp: EXTRAS = agents,testing
$(VENV)/chat.stamp: EXTRAS = agents,images,sql,testing
$(VENV)/chat.stamp: MORE = fastapi uvicorn langgraph-checkpoint-sqlite
$(VENV)/dev.stamp: EXTRAS = dev
$(VENV)/postgres.stamp: EXTRAS = dev
$(VENV)/postgres.stamp: MORE = langgraph-checkpoint-postgres "psycopg[binary]"
$(VENV)/%.stamp: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e ".[$(EXTRAS)]" $(MORE)
	touch $@
