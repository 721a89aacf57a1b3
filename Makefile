# Each target wraps one sglrig command, and first makes .venv/ if it is needed.
BIN := .venv/bin
VENV := .venv/.installed
# Without bytecode, each process compiles every test again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadgroup
# The recipes read these from the environment, so that the shell does not parse their values.
export host ssh tree series service sglang workload budget since grep request yes ampere
# With this variable, a hint names a target, and not the command.
SGLRIG = SGLRIG_CALLER=make exec $(BIN)/sglrig
TARGET = "$${host:?name a host, as in host=kpro5}" $${ssh:+"--ssh=$$ssh"}
YES = $(if $(filter 1 yes true,$(yes)),--yes)

.PHONY: help demo plan resolve preflight deploy rollback status stop start restart logs requests prune verify gpu-test bench eval optimize tune remove patch upgrade test drills quick lint lock rehearsals goals

help: ## list the targets
	@sed -n 's/^\([a-z -]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-10s %s\n", $$1, $$2}'

$(VENV): pyproject.toml requirements-dev.txt
	@scripts/make-venv && touch $@

demo: $(VENV) ## run patched SGLang and the router on this CPU, check them, and stop
	@$(SGLRIG) demo

plan: $(VENV) ## host=H: show what would run
	@$(SGLRIG) plan $(TARGET)

resolve: $(VENV) ## host=H: show what SGLang will decide on its cards, and what will fit
	@$(SGLRIG) resolve $(TARGET)

preflight: $(VENV) ## host=H [ssh=T]: check the host, and change nothing
	@$(SGLRIG) preflight $(TARGET)

deploy: $(VENV) ## host=H [ssh=T]: build the release, start it and verify it
	@$(SGLRIG) deploy $(TARGET) $(YES)

rollback: $(VENV) ## host=H: return to the release before this one
	@$(SGLRIG) rollback $(TARGET)

status: $(VENV) ## host=H: show the release, each service and the last canary
	@$(SGLRIG) status $(TARGET)

stop: $(VENV) ## host=H: finish the answers in flight and free the cards, until the next start
	@$(SGLRIG) stop $(TARGET)

start: $(VENV) ## host=H: start the release that it has, and verify it
	@$(SGLRIG) start $(TARGET)

restart: $(VENV) ## host=H [service=S]: restart, one worker of a role at a time
	@$(SGLRIG) restart $(TARGET) $${service:+"$$service"}

logs: $(VENV) ## host=H [service=S] [since=10m] [grep=REGEX] [request=ID]: show the journal
	@$(SGLRIG) logs $(TARGET) $${service:+"$$service"} $${since:+"--since=$$since"} \
		$${grep:+"--grep=$$grep"} $${request:+"--request=$$request"}

requests: $(VENV) ## host=H [request=ID] [since=1h]: list the requests that it has served, or explain one
	@$(SGLRIG) requests $(TARGET) $${request:+"$$request"} $${since:+"--since=$$since"}

prune: $(VENV) ## host=H [yes=1]: list what takes up its disk, and with yes=1 delete what nothing needs
	@$(SGLRIG) prune $(TARGET) $(YES)

verify: $(VENV) ## host=H or host=URL: check reasoning and tool calling, and name the cause of a failure
	@$(SGLRIG) verify $(TARGET)

gpu-test: $(VENV) ## host=H [ampere=1]: the kernels' tests on its card, with the workers stopped, then each check
	@$(SGLRIG) gpu-test $(TARGET) $(if $(filter 1 yes true,$(ampere)),--ampere)

bench: $(VENV) ## host=H or host=URL [workload=agent]: measure latency and throughput
	@$(SGLRIG) bench $(TARGET) $${workload:+"--workload=$$workload"}

eval: $(VENV) ## host=H or host=URL: score reasoning, tool calls and recall
	@$(SGLRIG) eval $(TARGET)

optimize: $(VENV) ## host=H [budget=2h]: take the host out of service, and search for a faster configuration
	@$(SGLRIG) optimize $(TARGET) $(YES) $${budget:+"--budget=$$budget"}

tune: $(VENV) ## host=H: check and time the kernels on its card, with the workers stopped
	@$(SGLRIG) tune $(TARGET)

remove: $(VENV) ## host=H: take sglrig off the host, and give back the units that it replaced
	@$(SGLRIG) remove $(TARGET) $(YES)

patch: $(VENV) ## tree=DIR [series=V]: patch an SGLang that you installed yourself
	@$(SGLRIG) patch apply "$${tree:?name a folder, as in tree=/opt/venv}" $${series:+"--series=$$series"}

upgrade: $(VENV) ## sglang=V [host=H]: carry the patches to that release, test them, and say what changes for the host
	@$(SGLRIG) upgrade $${host:+"--host=$$host"} -- "$${sglang:?name a release, as in sglang=1.0.1}"

test: lint ## lint, types and the tests that need no GPU
	$(PYTEST) -m 'not drill'

drills: $(VENV) ## the longer tests: failures on the sandbox hosts, each SGLang release, real faulty servers
	$(BIN)/pytest -m drill

quick: $(VENV) ## the fast tests, which need neither SGLang nor the sandbox
	$(PYTEST) -q -m 'not slow and not drill'

lint: $(VENV) ## ruff, mypy, the order of the packages and ansible-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	cd deploy && PATH="$(CURDIR)/$(BIN):$$PATH" PYTHONWARNINGS=ignore ansible-lint -q --offline </dev/null 2>&1

lock: $(VENV) ## rewrite the lock files
	scripts/lock

rehearsals: $(VENV) ## rehearse each changed profile on each card, for `sglrig profiles`
	$(BIN)/python -m tests.support.rehearsals

goals: $(VENV) ## measure the goals: of the commands, then of a running host
	$(BIN)/python benchmarks/goals.py
	$(BIN)/python -m benchmarks.operations
	$(BIN)/python -m benchmarks.proxy
	$(BIN)/python -m benchmarks.recording
	$(BIN)/python -m benchmarks.prefix_cache
	$(BIN)/python -m benchmarks.balance
	$(BIN)/python -m benchmarks.warmup
