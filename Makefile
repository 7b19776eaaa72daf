PYTHON ?= python3
# For the robot benchmarks: folders of AV1 and of H.264 videos, and where to build their datasets.
AV1 ?= $(wildcard ../shared/data/lerobot_v21_g1)
H264 ?= $(wildcard ../shared/data/lerobot_v20_gr00t)
WORK ?= .bench
BENCH = @.venv-bench/bin/python benchmarks

.PHONY: demo browser test docs bench bench-more robots clean

# One environment per job, each with the extra of that name, so the demo installs little.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@

# lerobot needs Python 3.12, and a torchcodec that conda-forge builds with its FFmpeg.
.venv-lerobot/ready: pyproject.toml
	micromamba create --quiet --yes --prefix ./.venv-lerobot --channel conda-forge python=3.12 pip \
		'torchcodec=0.10.0=cpu*' 'pytorch=2.10.*=cpu*' 'torchvision=*=cpu*' 'numpy<2.3'
	.venv-lerobot/bin/pip install --quiet 'lerobot[dataset]==0.6.1' --editable '.[datasets,torch]'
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

# With RUN, a file of what the benchmarks printed, their tables go into the docs.
docs: .venv-dev/ready
	.venv-dev/bin/python docs/build.py $(RUN)

bench: .venv-bench/ready
	$(BENCH)/run.py --rounds 20
	$(BENCH)/startup.py
	@if command -v micromamba >/dev/null; then $(MAKE) --no-print-directory robots; \
		else echo "The robot rows need micromamba."; fi

robots: .venv-lerobot/ready
	@.venv-lerobot/bin/python benchmarks/robots.py $(WORK)/robots \
		$(if $(AV1),--av1 $(AV1)) $(if $(H264),--h264 $(H264))

bench-more: .venv-bench/ready
	$(BENCH)/run.py add uniform nstep per her --widths 4 64 376 --peers sb3 cpprb flashbax
	$(BENCH)/scaling.py
	$(BENCH)/checkpoints.py
	$(BENCH)/offline.py --work $(WORK)/offline
	$(BENCH)/sb3_buffers.py
	$(BENCH)/actors.py
	$(BENCH)/extremes.py
	$(BENCH)/soak.py
	$(BENCH)/sb3_learning.py

clean:
	rm -rf .venv-* .bench .mypy_cache .pytest_cache .ruff_cache .hypothesis
