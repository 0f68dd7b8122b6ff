BIN := .conda/bin
READY := .conda/.ready
MPI_SIESTA := .conda/mpi-siesta

.PHONY: env demo test test-cluster lint bench docs

env: $(READY)

.conda/.programs: environment.yml environment-lammps.yml
	bash .ci/conda.sh .conda environment.yml
	bash .ci/conda.sh .conda/lammps environment-lammps.yml
	ln -s ../lammps/bin/lmp $(BIN)/lmp
	touch $@

$(READY): .conda/.programs setup.cfg constraints.txt
	$(BIN)/python -m pip install --quiet --root-user-action=ignore --constraint constraints.txt \
		--config-settings editable_mode=compat --editable '.[dev]'
	$(BIN)/python -m compileall -q analysis orchestrator workflows
	touch $@

demo: env
	$(BIN)/hexworks run workflows/demo-vacancy.yaml
	$(BIN)/hexworks run workflows/demo-gap.yaml
	$(BIN)/hexworks run workflows/demo-potential.yaml

test: env
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

$(MPI_SIESTA)/.ready: tests/cluster/environment.yml .conda/.programs
	bash .ci/conda.sh $(MPI_SIESTA) $<
	touch $@

# Needs root, and the Debian packages that .ci/run installs. The cluster lives in namespaces of its own.
test-cluster: env $(MPI_SIESTA)/.ready
	unshare --net --mount sh -c 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && \
		exec $(BIN)/python -m pytest -o addopts=--import-mode=importlib tests/cluster $(ARGS)'

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.conda/peers/.ready: benchmarks/environment.yml .conda/.programs
	bash .ci/conda.sh .conda/peers $<
	touch $@

bench: env .conda/peers/.ready
	$(BIN)/python -m benchmarks $(ARGS)

docs: env
	$(BIN)/python docs/make_parameters.py > docs/parameters.md
