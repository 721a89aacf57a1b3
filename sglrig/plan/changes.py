"""Says how two stacks differ, in the keys of a host file. It shows no value that may be a secret."""

from typing import Any

from sglrig.base.durations import span
from sglrig.plan.model import LOOPBACK, Service, Stack, Worker

Keys = dict[str, Any]

_SECRET = ("env.", "router.env.", "notify", "heartbeat")
_FOLLOW_FROM_OTHER_KEYS = {
    *("model-path", "host", "port", "nccl-port", "tp-size", "device", "disaggregation-mode"),
    *("disaggregation-bootstrap-port", "prometheus-host", "prometheus-port", "enable-igw"),
}
_OWN = "sglrig's own"


def changes(old: Stack, new: Stack) -> list[str]:
    """Returns one line for each key that differs, and one for what a new sglrig brings."""
    before, after = _keys(old), _keys(new)
    lines = _differences(before, after)
    pairs = [(was, now) for now in new.workers for was in old.workers if was.name == now.name]
    each = {now.place: _differences(_of_a_worker(old, was), _of_a_worker(new, now)) for was, now in pairs}
    shared = [line for line in next(iter(each.values()), []) if all(line in own for own in each.values())]
    lines += [
        *shared,
        *(f"workers[{at}].{line}" for at, own in each.items() for line in own if line not in shared),
    ]
    if not any(line.startswith(("sglang:", "patches", "packages", "kernels:", "card:")) for line in lines):
        lines += (
            [f"{_OWN} patches, kernels or packages"] if any(a.runtime != b.runtime for a, b in pairs) else []
        )
    return lines + ([f"{_OWN} proxy, canary or hooks"] if old.agent != new.agent else [])


def _differences(before: Keys, after: Keys) -> list[str]:
    lines = []
    for key in dict.fromkeys([*before, *after]):
        was, now = before.get(key), after.get(key)
        if was != now and key.startswith((*_SECRET, "patches[")):
            lines.append(f"{key}: {'added' if was is None else 'removed' if now is None else 'changed'}")
        elif was != now:
            lines.append(f"{key}: {_shown(was)} -> {_shown(now)}")
    return lines


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return "not set" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _keys(stack: Stack) -> Keys:
    proxy, monitoring, kept = stack.router.proxy, stack.monitoring, stack.router.proxy.retention
    exposed = [one for one in proxy.addresses if one != LOOPBACK] or [LOOPBACK]
    found = {
        "sglang": stack.sglang,
        "card": stack.card.name,
        "address": stack.address if stack.address != LOOPBACK else None,
        "workers": [one.role for one in stack.workers],
        **{f"patches[{one.original}]": one.sha256 for one in stack.custom.patches},
        "packages": stack.custom.package_lines or None,
        **{f"revision of {model}": commit for model, commit in stack.commits.items()},
        "hub_cache": stack.hub_caches[0] if stack.hub_caches[1:] else None,
        "base_port": stack.router.other_ports[0] if stack.router.other_ports else None,
        "stand_in": stack.stand_in,
        "replaces": stack.replaces or None,
        "router.port": stack.router.port,
        "router.expose": stack.exposed and (exposed[0] if exposed != ["0.0.0.0"] else True),
        "router.tls": proxy.tls or None,
        "router.origins": proxy.origins or None,
        "router.media_hosts": proxy.media_hosts or None,
        "router.share_cache": proxy.share_cache,
        "router.hold": span(proxy.hold_seconds),
        "router.keep_records": kept and span(kept.seconds),
        "router.keep_text": span(kept.text_seconds) if kept and kept.text_seconds else None,
        "router.records_size": kept and f"{kept.size / 1e9:g}GB",
        "canary.restart": monitoring.restart,
        "monitoring.prometheus": bool(monitoring.prometheus_port),
        "monitoring.grafana": bool(monitoring.grafana_port),
        "notify": stack.notifications.urls or None,
        "heartbeat": stack.notifications.heartbeat or None,
    }
    return found | {f"router.{key}": value for key, value in _of_a_service(stack.router).items()}


def _of_a_worker(stack: Stack, worker: Worker) -> Keys:
    model = stack.model_of(worker)
    own = {"profile": model.profile, "model": model.source, "kernels": model.kernels}
    return own | {"gpus": worker.gpus or None, "ssh": worker.machine or None} | _of_a_service(worker)


def _of_a_service(service: Service) -> Keys:
    flags = {
        f"args.{name}": value for name, value in service.flags.items() if name not in _FOLLOW_FROM_OTHER_KEYS
    }
    return flags | {f"env.{name}": service.env[name] for name in service.private_env}
