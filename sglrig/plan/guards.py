"""Refuses flags and variables that bypass the patches, or that would undo what the plan decided."""

from collections.abc import Iterator, Mapping

from sglrig.agent.flags import FlagValue, spells
from sglrig.base.errors import Problem
from sglrig.plan.files import Sources
from sglrig.plan.model import PARSERS
from sglrig.plan.schema import Section
from sglrig.plan.secrets import holds_a_secret, is_secret
from sglrig.runtime.custom import is_older

Reason = tuple[str, str]  # what the setting would do, and the fix
SECRETS = ("SGLRIG_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")

_BYPASS = ("bypasses the Python chat layer, and with it every patch", "remove it")
_UNSEEN = ("hides settings from the plan's checks", "write the flags under args")
_FROM_GPUS = ("follows from the worker's gpus", "remove it, and list the cards under gpus")
_MORE_CARDS = ("needs more cards than the worker's gpus", "remove it, and add workers instead")
_FROM_ROLE = ("follows from the workers and their roles", "remove it")
_ADDRESS = ("is assigned by the plan", "remove it; router.port and base_port move the ports")
_KEY = ("would show the key in ps and in the unit", "remove it; see router.expose")
_IN_A_FLAG = (
    "holds a secret, which every user of the host could read in ps and in the unit",
    "remove it. A variable under env is kept where only root reads it",
)
_SECRET = ("would hand that secret to the service", "remove it, and set it in the shell that runs the deploy")
_CORRUPTS = (
    "makes this SGLang cache recurrent states that it never wrote, so later turns go wrong",
    "remove it, or use sglang: 0.5.23",
)
_TEMPLATE = ("overrides the model's own encoder, and can swallow the answer", "remove it")


def _each(names: str, reason: Reason) -> dict[str, Reason]:
    return dict.fromkeys(names.split(), reason)


WORKER_FLAGS = {
    **_each("grpc-mode smg-grpc-mode grpc-port sidecar skip-tokenizer-init", _BYPASS),
    **_each("config", _UNSEEN),
    **_each("tp-size tensor-parallel-size base-gpu-id gpu-id-step device nnodes node-rank", _FROM_GPUS),
    **_each("disaggregation-mode", _FROM_ROLE),
    **_each("host port nccl-port disaggregation-bootstrap-port", _ADDRESS),
    **_each("api-key admin-api-key", _KEY),
    "model-path": ("is set by the key model", "write `model: ...` at the top of the host file"),
}
REPLICA_FLAGS = _each("pp-size pipeline-parallel-size dp-size data-parallel-size", _MORE_CARDS)
TEMPLATE_FLAGS = _each("chat-template hf-chat-template-name trust-request-chat-template", _TEMPLATE)
WORKER_VARIABLES = {
    **_each("SGLANG_RUST_SERVER SGLANG_GRPC_PORT", _BYPASS),
    **_each("PYTHONPATH PYTHONHOME", ("can load another SGLang than the patched one", "remove it")),
    **_each("CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER", _FROM_GPUS),
    **_each("SGLANG_HOST_IP SGLRIG_PEERS MC_MIN_RPC_PORT MC_MAX_RPC_PORT", _ADDRESS),
    **_each(" ".join(SECRETS), _SECRET),
    "SGLRIG_KERNELS": ("is set by the key kernels", "write `kernels: ...` at the top of the host file"),
}
ROUTER_FLAGS = {
    **_each("worker-urls prefill decode encode pd-disaggregation epd-disaggregation", _FROM_ROLE),
    **_each("service-discovery discovery-provider discovery-file", _FROM_ROLE),
    **_each("host port prometheus-host prometheus-port", _ADDRESS),
    **_each("enable-mesh", ("opens a port that the proxy does not guard", "remove it")),
    **_each("api-key control-plane-api-keys tenant-api-key", _KEY),
    **_each(
        "chat-template reasoning-parser tool-call-parser",
        ("belongs to the router's gRPC mode, which bypasses every patch", "remove it"),
    ),
}


def setting_problems(sources: Sources) -> list[Problem]:
    host, file = sources.host, f"{sources.host_path}: "
    sections: dict[str, Section] = {f"{sources.profile_path}: ": sources.profile, file: host}
    sections |= {f"{file}workers[{index}].": worker for index, worker in sources.workers.items()}
    found = [
        (where + key, reason)
        for where, section in sections.items()
        for key, reason in refused_for_a_worker(section, sources)
    ]
    found += [(f"{file}router.{key}", reason) for key, reason in refused_for_the_router(host.router)]
    return [Problem(f"{key} {what}", help) for key, (what, help) in found]


def refused_for_the_router(section: Section) -> Iterator[tuple[str, Reason]]:
    yield from _guarded(section.args, ROUTER_FLAGS)
    yield from _secrets(section.args, ROUTER_FLAGS)
    yield from ((f"env.{name}", _SECRET) for name in section.env if name in SECRETS)


def refused_for_a_worker(section: Section, sources: Sources) -> Iterator[tuple[str, Reason]]:
    profile = sources.profile
    yield from _guarded(section.args, WORKER_FLAGS | (TEMPLATE_FLAGS if profile.own_encoder else {}))
    yield from _secrets(section.args, WORKER_FLAGS)

    # With DP attention, dp-size divides the worker's own cards.
    divides = any(layer.args.get("enable-dp-attention") for layer in (profile, sources.host, section))
    replicas = {name: value for name, value in section.args.items() if value != "1"}
    yield from _guarded(
        replicas, {k: v for k, v in REPLICA_FLAGS.items() if not (divides and k.startswith("d"))}
    )

    for name, value in section.args.items():
        for parser in PARSERS:
            wanted = profile.args.get(parser)
            if (
                wanted not in (None, False, "auto")
                and spells(name, parser)
                and value != wanted
                and (profile.own_encoder or not value)
            ):
                yield f"args.{name}", (f"must be {wanted}: anything else bypasses the patches", "remove it")

    if has_recurrent_states(profile.args | sources.host.args | section.args) and is_older(
        sources.sglang, "0.5.23"
    ):
        yield from _guarded(section.args, {"enable-mixed-chunk": _CORRUPTS})

    for name, value in section.env.items():
        harmless = name == "SGLANG_RUST_SERVER" and value.lower() in ("0", "false")
        if name in WORKER_VARIABLES and not harmless:
            yield f"env.{name}", WORKER_VARIABLES[name]


def has_recurrent_states(flags: Mapping[str, FlagValue]) -> bool:
    return any(name.startswith("mamba-") for name in flags)


def _guarded(args: Mapping[str, FlagValue], guarded: Mapping[str, Reason]) -> Iterator[tuple[str, Reason]]:
    for name, value in args.items():
        reason = next((reason for flag, reason in guarded.items() if spells(name, flag)), None)
        if reason and value is not False:
            yield f"args.{name}", reason


def _secrets(args: Mapping[str, FlagValue], guarded: Mapping[str, Reason]) -> Iterator[tuple[str, Reason]]:
    """Yields the flags that hold a secret, but for those that are refused anyway."""
    for name, value in args.items():
        words = [] if isinstance(value, bool) else [value] if isinstance(value, str) else value
        is_refused = any(spells(name, flag) for flag in guarded)
        if words and not is_refused and (is_secret(name) or any(map(holds_a_secret, words))):
            yield f"args.{name}", _IN_A_FLAG
