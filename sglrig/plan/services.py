"""Works out each service's command line and environment."""

import hashlib
import json
import re
from collections import Counter
from pathlib import PurePosixPath

from sglrig.agent import layout
from sglrig.agent.flags import Flags, FlagValue, flag_value, spells
from sglrig.agent.router import ProxySettings, Retention
from sglrig.base.errors import Refused
from sglrig.plan import hub
from sglrig.plan.files import Sources
from sglrig.plan.model import HOOKED_SM, LOOPBACK, MAIN, Kernels, Router, Worker
from sglrig.plan.ports import Block, router_block, worker_block
from sglrig.plan.schema import WorkerSection
from sglrig.runtime.custom import is_older
from sglrig.runtime.recipe import base_id, router_recipe, runtime_id

DRAIN_SECONDS = 300  # for the answers in flight, when a service stops

_WORKER_FLAGS: Flags = {
    "enable-metrics": True,
    "enable-cache-report": True,  # or no client learns how much of its prompt was cached
    # Without a limit, a JSON grammar lets the model write whitespace for ever.
    "constrained-json-max-whitespace-cnt": "64",
    "warmups": "sglrig",  # see sglrig_worker/warmup.py
}
_WORKER_ENV = {
    # A worker's ranks share one machine, and without these they listen on the network.
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # A health check that generates a token would wait behind a long prefill, and fail.
    "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
    # After a crash, SGLang would wait over a minute for dumps that nothing here has turned on.
    "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": "0",
    "SGLANG_PYSPY_DUMP_BEFORE_CRASH": "0",
}
_SINCE = {"mamba-max-states-per-path": "0.5.22", "hicache-host-memory-fraction": "0.5.22"}
_RAM_FOR_CACHES = 0.8  # of what is free. SGLang gives each worker that much, as if it were alone
_SNAPSHOT = re.compile(r"/models--([\w.-]+?)--([\w.-]+)/snapshots/[^/]+/?$")
_PROBED = ["/health", "/metrics", "/v1/loads", "/loads", "/v1/models"]
_LOGGED_BY_ID = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"]
_CPU_FLAGS: Flags = {
    "attention-backend": "torch_native",
    "disable-overlap-schedule": True,
    "sleep-on-idle": True,
}
_CPU_ENV = {"SGLANG_USE_CPU_ENGINE": "1", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
_CUDA_ENV = {"CUDA_HOME": "/usr/local/cuda", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # nvidia-smi's numbering

_AN_HOUR, _A_DAY = str(3600), str(24 * 3600)
_ROUTER_FLAGS: Flags = {
    # By default a request that times out is silently sent four more times. The proxy decides what to resend.
    "disable-retries": True,
    # This limits a whole answer, even one that is still streaming.
    "request-timeout-secs": _A_DAY,
    # By default the 4,097th stream is refused. The workers queue, and each key may have a limit.
    "max-concurrent-requests": "0",
    # A worker that comes later than this never joins.
    "worker-startup-timeout-secs": _A_DAY,
    "shutdown-grace-period-secs": str(DRAIN_SECONDS),
    # With these, a restarted worker rejoins in seconds, not in a minute or more.
    "worker-startup-check-interval": "1",
    "health-check-interval-secs": "2",
    "health-success-threshold": "1",
    # It counts any 500 against the worker, so one client's bad requests would shut everyone out.
    "disable-circuit-breaker": True,
    # The workers tokenize, so the router has no reason to fetch anything from a hub.
    "disable-tokenizer-autoload": True,
    # By default any web page may read what smg's own port answers without a key.
    "cors-allowed-origins": "http://none.invalid",
    "log-level": "warn",
}
# The proxy gives each conversation a routing key, which these pin to one worker. smg's
# routing-key-override would not do: it moves a key that has more than two requests running.
_STICKY_FLAGS: Flags = {"policy": "manual", "assignment-mode": "min_load"}
_ROUTER_ENV = {"RUST_LOG": "warn,[http_request]=info"}  # the warnings, and each request with its id


def model_source(sources: Sources) -> str:
    return sources.host.model or sources.profile.model


def kernels_can_serve(sources: Sources) -> bool:
    return sources.takes_ampere_route or (sources.profile.sparse_mla and sources.card.sm in HOOKED_SM)


def kernels(sources: Sources) -> Kernels:
    asked = sources.host.kernels
    only_hooks = asked != "auto" and not sources.card.sm  # a rehearsal of them, on the CPU
    return asked if only_hooks or kernels_can_serve(sources) else "stock"


def worker_flags(sources: Sources, worker: WorkerSection) -> Flags:
    """Returns the flags that the user may change. Later layers win."""
    on_cpu = not sources.card.sm
    defaults = {
        "served-model-name": _default_name(sources),
        **_WORKER_FLAGS,
        **(_CPU_FLAGS if on_cpu else {}),
    }
    defaults["uvicorn-access-log-exclude-prefixes"] = _PROBED + (
        _LOGGED_BY_ID if sources.has_middleware else []
    )
    if worker.role != "both":
        # SGLang's default is mooncake over RDMA, which a workstation does not have.
        defaults["disaggregation-transfer-backend"] = "mooncake_tcp"
    if worker.role == "decode" and on_cpu:
        defaults["disaggregation-decode-retraction-backup"] = "cpu_tensor"
    if len(sharers := _workers_with_a_cache_in_ram(sources, worker)) > 1 and worker in sharers:
        defaults["hicache-host-memory-fraction"] = f"{_RAM_FOR_CACHES / len(sharers):.2g}"
    flags: Flags = {}
    for layer in (
        _known(defaults, sources),
        _known(sources.profile.args, sources),
        sources.host.args,
        worker.args,
    ):
        # A winner also moves to the end, where it outranks another spelling of the same flag.
        flags = {name: value for name, value in flags.items() if name not in layer} | layer
    if flags.get("speculative-algorithm") is False:
        flags |= {name: False for name in flags if name.startswith("speculative-")}
    if flags.get(hub.REVISIONS[hub.DRAFT]) and not flag_value(flags, hub.DRAFT):
        flags[hub.DRAFT] = model_source(sources)  # as SGLang takes it, but with a commit of its own
    graphs = flag_value(flags, "cuda-graph-max-bs-decode")
    if (
        graphs
        and worker.role != "prefill"
        and not any(spells(name, "max-running-requests") for name in flags)
    ):
        flags["max-running-requests"] = graphs  # one more would take the whole batch off its CUDA graph
    return flags


def _default_name(sources: Sources) -> str:
    """Returns a hub id, or the name of a folder. A snapshot in a hub cache goes by its model's id."""
    if not (source := model_source(sources)).startswith("/"):
        return source
    if snapshot := _SNAPSHOT.search(source):
        return "/".join(snapshot.groups())
    return PurePosixPath(source).name.replace(":", "-") or source  # SGLang takes a colon for an adapter's


def _workers_with_a_cache_in_ram(sources: Sources, beside: WorkerSection) -> list[WorkerSection]:
    return [
        one
        for one in sources.host.workers
        if sources.machine(one) == sources.machine(beside)
        and flag_value(sources.profile.args | sources.host.args | one.args, "enable-hierarchical-cache")
    ]


def _known(flags: Flags, sources: Sources) -> Flags:
    """Leaves out the flags that an older release would refuse."""
    return {
        name: value for name, value in flags.items() if not is_older(sources.sglang, _SINCE.get(name, "0"))
    }


def shared_flag(sources: Sources, name: str) -> FlagValue:
    """Returns the value of a flag on which all the workers must agree."""
    values = {index: worker_flags(sources, one).get(name, False) for index, one in sources.workers.items()}
    (at, first), *rest = values.items()
    for index, value in rest:
        if value != first:
            raise Refused(
                f"{sources.host_path}: workers[{index}].args.{name} differs from that of workers[{at}]",
                "set it once, under args at the top of the file. A worker with a model of its own names its "
                "`profile` or `model`",
            )
    return first


def served_name(sources: Sources) -> str:
    name = shared_flag(sources, "served-model-name") or model_source(sources)
    if not isinstance(name, str):
        raise Refused(f"{sources.host_path}: args.served-model-name must be one name", "write it as text")
    return name


def plan_workers(*models: Sources) -> list[Worker]:
    """Returns the workers in the file's order, given the sources of each model."""
    numbers: Counter[str] = Counter()
    workers = []
    for index, worker in enumerate(models[0].host.workers):
        own = next(one for one in models if index in one.workers)
        # Those of the roles prefill and both take turns at the same blocks of ports.
        turn = numbers["decode"] if worker.role == "decode" else numbers["prefill"] + numbers["both"]
        workers.append(_worker(own, index, numbers[worker.role], worker_block(own, worker.role, turn)))
        numbers[worker.role] += 1
    return workers


def _worker(sources: Sources, place: int, number: int, block: Block) -> Worker:
    worker, device = sources.workers[place], sources.card.device
    machine = sources.machine(worker)
    address = sources.address(machine)
    fixed: Flags = {
        "model-path": model_source(sources),
        "host": address,
        "port": str(block.http),
        "nccl-port": str(block.nccl),
    }
    # Without SGLANG_HOST_IP, SGLang opens a socket towards a public address to learn its own.
    env = {"SGLANG_HOST_IP": address} | _WORKER_ENV | {"SGLRIG_KERNELS": kernels(sources)}
    flags, other_ports = worker_flags(sources, worker), [block.nccl]
    if worker.gpus:
        fixed["tp-size"] = str(len(worker.gpus))
        env |= _CUDA_ENV | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, worker.gpus))}
    else:
        fixed["device"] = "cpu"
        env |= _CPU_ENV
    if worker.role != "both":
        fixed["disaggregation-mode"] = worker.role
        env |= {
            "MC_TCP_BIND_ADDRESS": address,
            "MC_MIN_RPC_PORT": str(block.transfer[0]),
            "MC_MAX_RPC_PORT": str(block.transfer[-1]),
            # By default each end gives a request up after 300 s, even one that only waits its turn.
            "SGLANG_DISAGGREGATION_WAITING_TIMEOUT": _AN_HOUR,
            "SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT": _AN_HOUR,
        }
    if sources.spans_machines:  # sglrig_worker refuses all others, even while the firewall is reloaded
        machines = {MAIN, *map(sources.machine, sources.host.workers)}
        env["SGLRIG_PEERS"] = " ".join(sorted(map(sources.address, machines)))
    own = sources.host.env | worker.env
    if worker.role == "prefill":
        fixed["disaggregation-bootstrap-port"] = str(block.bootstrap)
        other_ports.append(block.bootstrap)
    # On a CPU, the twins of DeepSeek-V4's CUDA modules need the kernels' package too.
    has_kernels = kernels(sources) != "stock" or (sources.profile.sparse_mla and not sources.card.sm)
    return Worker(
        name=f"{'worker' if worker.role == 'both' else worker.role}-{number}",
        role=worker.role,
        place=place,
        runtime=runtime_id(sources.sglang, device, sources.custom, has_kernels),
        base_runtime=base_id(sources.sglang, device, sources.custom),
        flags=fixed | _given(flags),
        env=env | sources.profile.env | own,
        private_env=sorted(own if sources.profile_is_shipped else sources.profile.env | own),
        gpus=worker.gpus,
        port=block.http,
        other_ports=other_ports,
        machine=machine,
        address=address,
        stand_in=sources.host.stand_in,
        tuning=_tuning(sources, worker) if kernels(sources) != "stock" and kernels_can_serve(sources) else "",
    )


def _tuning(sources: Sources, worker: WorkerSection) -> str:
    """Names all that may decide a worker's kernel table. Only SGLang knows which of it does."""
    layers = (sources.profile, sources.host, worker)
    settings = [*(one.args for one in layers), *(one.env for one in layers)]
    forced = [] if sources.host.kernels == "auto" else [sources.host.kernels]
    return hashlib.sha256(
        json.dumps([model_source(sources), len(worker.gpus), settings, *forced], sort_keys=True).encode()
    ).hexdigest()[:12]


def plan_router(sources: Sources, workers: list[Worker], models: list[str]) -> Router:
    router, block = sources.host.router, router_block(sources)
    listed = [one for one in workers if one.role != "both"] or workers
    addresses = {router.expose} if router.expose == "0.0.0.0" else {LOOPBACK, router.expose or LOOPBACK}
    replicas = Counter(one.model_name for one in workers if one.role == "both")
    proxy = ProxySettings(
        addresses=sorted(addresses),
        port=router.port,
        upstream=f"http://{LOOPBACK}:{block.smg}",
        key_file=str(layout.API_KEY) if router.expose else "",
        model=models[0],
        named_keys=str(layout.NAMED_KEYS),
        usage_port=block.usage,
        tls=[router.tls.cert, router.tls.key] if router.tls else [],
        envelope=sources.has_middleware,
        drain_seconds=DRAIN_SECONDS,
        origins=router.origins,
        media_hosts=router.media_hosts,
        share_cache=router.share_cache,
        stores=sorted(one.url for one in workers if one.role == "both"),
        replicas={model: count for model, count in replicas.items() if count > 1},
        models=models if models[1:] else [],
        workers=sorted(one.url for one in workers),
        registers=[one.url for one in workers if one not in listed],
        hold_seconds=router.hold,
        canary_file=str(layout.CANARY),
        retention=Retention(router.keep_records, router.keep_text, router.records_size),
    )
    fixed: Flags = {"host": LOOPBACK, "port": str(block.smg)}
    fixed |= {"prometheus-host": LOOPBACK, "prometheus-port": str(block.metrics)}
    fixed["enable-igw"] = bool(proxy.registers)  # it then picks the kind of routing for each model
    sticky = (
        {} if any(name.endswith("policy") and router.args[name] for name in router.args) else _STICKY_FLAGS
    )
    return Router(
        name="router",
        role="router",
        runtime=router_recipe().id,
        routes=routes_to(listed),
        flags=_given(fixed) | _given(_ROUTER_FLAGS | sticky | router.args),
        env=({} if "log-level" in router.args else _ROUTER_ENV) | router.env,
        private_env=sorted(router.env),
        port=router.port,
        other_ports=[block.metrics, block.smg, block.usage],
        proxy=proxy,
    )


def routes_to(workers: list[Worker]) -> list[str]:
    """Returns smg's words for these workers, which either all have the role both or none has."""
    words = ["--worker-urls" if workers[0].role == "both" else "--pd-disaggregation"]
    for worker in sorted(workers, key=lambda worker: worker.port):
        words += {
            "both": [worker.url],
            "prefill": ["--prefill", worker.url, str(Block(worker.port).bootstrap)],
            "decode": ["--decode", worker.url],
        }[worker.role]
    return words


def _given(flags: Flags) -> Flags:
    return {name: value for name, value in flags.items() if value is not False}
