# Every target sets up what it needs under .venv/ and build/. See docs/development.md.

PYTHON ?= python3
# For the JAX versions that need a newer Python.
NEWER_PYTHON ?= python3.12
# More arguments for pytest or the benchmark.
ARGS ?=

VENV := .venv/main
RUN := $(VENV)/bin/python
PYTEST := -m pytest -n auto --dist worksteal
WHEEL := build/wheel/built
NATIVE_SOURCES := $(shell find cpu -name '*.cc' -o -name '*.h')
# A sanitizer can't start under the memory cap of the "allocated" test.
NATIVE_TESTS := tests/operators -k 'native and not (flax or pytorch or allocated)'

export JAX_OPS_REQUIRE := 1
export PIP_DISABLE_PIP_VERSION_CHECK := 1

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: test demo bench notebooks lint test-notebooks test-install test-isa test-arm \
	test-gpu-command test-tpu test-asan test-tsan test-long test-transformations test-large

test: $(VENV)/has-test $(VENV)/has-jax-ops
	$(RUN) $(PYTEST) $(ARGS)

demo: $(VENV)/has-demo $(VENV)/has-jax-ops
	$(RUN) -m examples.mri

bench: $(VENV)/has-peers $(VENV)/has-demo $(VENV)/has-jax-ops
	$(RUN) -m benchmarks $(ARGS)

notebooks: $(VENV)/has-notebooks $(VENV)/has-jupyter $(VENV)/has-jax-ops
	PYTHONPATH=$(CURDIR) $(VENV)/bin/jupyter lab notebooks

lint: $(VENV)/has-lint $(VENV)/has-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(NATIVE_SOURCES)

test-notebooks: $(VENV)/has-notebooks $(VENV)/has-jax-ops
	PYTHONPATH=$(CURDIR) $(VENV)/bin/jupyter execute $(ARGS) notebooks/*.ipynb

test-long: $(VENV)/has-test $(VENV)/has-jax-ops
	$(RUN) $(PYTEST) tests/operators/test_properties.py --hypothesis-profile=long $(ARGS)

test-transformations: $(VENV)/has-test $(VENV)/has-jax-ops
	$(RUN) $(PYTEST) -m '' tests/transformations $(ARGS)

test-large: $(VENV)/has-test $(VENV)/has-jax-ops
	$(RUN) -m pytest -m slow tests/operators $(ARGS)

# `make test-jax-0.11.2`, `make test-jax-newest`
test-jax-%: .venv/jax-%/has-quick .venv/jax-%/has-jax-ops
	JAX_OPS_REQUIRE=native .venv/jax-$*/bin/python $(PYTEST) -m quick $(ARGS)

test-isa: $(VENV)/has-test $(VENV)/has-jax-ops
	JAX_OPS_MAX_ISA=avx2 $(RUN) $(PYTEST) $(NATIVE_TESTS) $(ARGS)
	JAX_OPS_MAX_ISA=baseline $(RUN) $(PYTEST) $(NATIVE_TESTS) $(ARGS)

SANITIZED := PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
runtime_of = $(shell $(CXX) -print-file-name=lib$(1).so) $(shell $(CXX) -print-file-name=libstdc++.so)

build/asan/built: FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all
build/tsan/built: FLAGS := -fsanitize=thread
build/tsan/built: OPTIONS := -Ccmake.define.BASELINE_ONLY=ON
build/%san/built: $(NATIVE_SOURCES) $(VENV)/created
	$(RUN) -m pip install -q --no-deps --upgrade --target $(@D) . $(OPTIONS) \
		-Ccmake.build-type=None -Ccmake.define.CMAKE_CXX_FLAGS="-O1 -g1 $(FLAGS)"
	test -e $(@D)/jax_ops/native/jax_ops_cpu_baseline.so
	touch $@

test-asan: build/asan/built $(VENV)/has-test
	$(SANITIZED) PYTHONPATH=build/asan LD_PRELOAD="$(call runtime_of,asan)" \
		$(RUN) $(PYTEST) --capture=sys tests/native/test_handlers.py $(NATIVE_TESTS) $(ARGS)

test-tsan: build/tsan/built $(VENV)/has-test
	TSAN_OPTIONS="ignore_noninstrumented_modules=1 halt_on_error=1" PYTHONPATH=build/tsan \
		JAX_OPS_MAX_ISA=baseline LD_PRELOAD="$(call runtime_of,tsan)" $(RUN) -m tests.native.workload

test-arm: $(VENV)/created
	$(RUN) -m pip wheel -q --no-deps --wheel-dir build/arm . \
		-Ccmake.define.CMAKE_SYSTEM_NAME=Linux -Ccmake.define.CMAKE_SYSTEM_PROCESSOR=aarch64 \
		-Ccmake.define.CMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	$(RUN) -m zipfile -l build/arm/*.whl | grep jax_ops_cpu_baseline

# `make test-gpu-0.11.2`, `make test-gpu-newest`. Mosaic GPU compiles for one card in a process.
COMPILE_FOR_GPU = JAX_PLATFORMS=cpu .venv/jax-$*/bin/python $(PYTEST) tests/gpu
test-gpu-%: .venv/jax-%/has-quick .venv/jax-%/has-cuda-plugin
	$(COMPILE_FOR_GPU) -m slow --card h100 $(ARGS)
	$(COMPILE_FOR_GPU) -m sample --card a100 $(ARGS)
	$(COMPILE_FOR_GPU) -m sample --card b200 $(ARGS)

test-gpu-command: $(VENV)/has-test
	$(RUN) -m pytest -m slow tests/showcase/test_gpu_command.py $(ARGS)

# libtpu stays in an environment of its own, and starts only through tests/tpu/offline.
test-tpu: .venv/tpu/created
	tests/tpu/offline .venv/tpu/bin/python -m tests.tpu.compile $(ARGS)

# Away from the checkout: the wheel runs its own kernels, and a build with no compiler runs XLA.
RUNS = import jax_ops; (entry,) = jax_ops.explain(jax_ops.relu, 1.0); \
	assert (entry.implementation, jax_ops.relu(2.0)) == ("$(1)", 2), entry
test-install: $(VENV)/has-jax-ops
	cd / && $(CURDIR)/$(RUN) -c '$(call RUNS,native)'
	CXX=false $(RUN) -m pip wheel -q --no-deps --wheel-dir build/pure .
	$(PYTHON) -m venv --clear .venv/pure
	.venv/pure/bin/python -m pip install -q --no-compile build/pure/*.whl
	cd / && $(CURDIR)/.venv/pure/bin/python -c '$(call RUNS,xla)'

# Environments. Python's sources come from the checkout, so only a change to the C++ rebuilds.

$(VENV)/created:
	$(PYTHON) -m venv $(@D)
	$(RUN) -m pip install -q 'pip>=25.1'
	touch $@

release = $(1)$(if $(filter newest,$*),,==$*)

.venv/jax-%/created:
	$(NEWER_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q 'pip>=25.1' $(call release,jax)
	touch $@

.venv/jax-%/has-cuda-plugin: .venv/jax-%/has-cuda-compiler
	$(@D)/bin/python -m pip install -q $(call release,jax-cuda13-plugin) $(call release,jax-cuda13-pjrt)
	touch $@

.venv/tpu/created:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q 'jax[tpu]'
	touch $@

$(WHEEL): $(NATIVE_SOURCES) cpu/CMakeLists.txt pyproject.toml | $(VENV)/created
	rm -rf $(@D)
	$(RUN) -m pip wheel -q --no-deps --wheel-dir $(@D) .
	touch $@

%/has-jax-ops: $(WHEEL) %/created
	$*/bin/python -m pip uninstall -qqy jax-ops
	$*/bin/python -m pip install -q build/wheel/*.whl
	touch $@

define dependency_group
%/has-$(1): pyproject.toml %/created
	$$*/bin/python -m pip install -q --group $(1)
	touch $$@
endef
DEPENDENCY_GROUPS := quick test demo peers notebooks jupyter lint cuda-compiler
$(foreach group,$(DEPENDENCY_GROUPS),$(eval $(call dependency_group,$(group))))
