PYTHON ?= python3

.PHONY: demo browser test bench clean

# One environment per job, each with the extra of that name, so the demo installs little.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@

demo: .venv-gymnasium/ready
	.venv-gymnasium/bin/python examples/quickstart.py

# The report's test needs Chromium, and is skipped without it.
browser:
	@command -v chromium >/dev/null || { [ "$$(id -u)" = 0 ] && apt-get update -qq && \
		apt-get install -qq chromium >/dev/null; } || echo "Install Chromium to test the report."

test: .venv-dev/ready browser
	.venv-dev/bin/ruff check
	.venv-dev/bin/ruff format --check
	.venv-dev/bin/mypy
	.venv-dev/bin/pytest

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/startup.py
	.venv-bench/bin/python benchmarks/scaling.py
	.venv-bench/bin/python benchmarks/checkpoints.py
	.venv-bench/bin/python benchmarks/run.py $(ARGS)
	.venv-bench/bin/python benchmarks/sb3_buffers.py
	.venv-bench/bin/python benchmarks/actors.py

clean:
	rm -rf .venv-* .mypy_cache .pytest_cache .ruff_cache .hypothesis
