"""The keys of a host file and of a profile, and errors that name the file, the key and the fix."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from sglrig.agent.flags import FlagValue
from sglrig.base.errors import Problem, refuse_any
from sglrig.plan import custom, values
from sglrig.plan.model import Card, Kernels, WorkerRole

DEFAULT_SGLANG = "0.5.23"
MAX_PROBLEMS = 10

Text = Annotated[str, BeforeValidator(values.text)]
Version = Annotated[str, BeforeValidator(values.version)]
Port = Annotated[int, BeforeValidator(values.port)]
Switch = Annotated[bool, BeforeValidator(values.switch)]
Address = Annotated[str, BeforeValidator(values.address)]
SshTarget = Annotated[str, BeforeValidator(values.ssh_target)]


class StrictKeys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, typed: Any) -> Any:
        """Drops the keys that have no value.

        A key whose lines were all commented out is left with no value.
        """
        if not isinstance(typed, dict):
            return typed
        return {
            key: value for key, value in typed.items() if value is not None or key not in cls.model_fields
        }


class Section(StrictKeys):
    args: Annotated[dict[str, FlagValue], BeforeValidator(values.flags)] = {}
    env: Annotated[dict[str, str], BeforeValidator(values.environment)] = {}


class WorkerSection(Section):
    role: Annotated[WorkerRole, BeforeValidator(values.role)]
    gpus: Annotated[list[int], BeforeValidator(values.gpus)] = []
    ssh: SshTarget | None = None
    address: Address | None = None
    profile: Text | None = None
    model: Annotated[str, BeforeValidator(values.model_source)] | None = None

    @property
    def names_a_model(self) -> bool:
        return bool(self.profile or self.model)


class TlsSection(StrictKeys):
    cert: Annotated[str, BeforeValidator(values.file)]
    key: Annotated[str, BeforeValidator(values.file)]


class RouterSection(Section):
    port: Port = 30000
    expose: Annotated[str | None, BeforeValidator(values.exposure)] = None
    tls: TlsSection | None = None
    origins: Annotated[list[str], BeforeValidator(values.origins)] = []
    media_hosts: Annotated[list[str], BeforeValidator(values.hosts)] = []
    share_cache: Switch = False
    hold: Annotated[float, BeforeValidator(values.hold)] = 120
    keep_records: Annotated[float, BeforeValidator(values.lifetime)] = 30 * 24 * 3600
    keep_text: Annotated[float, BeforeValidator(values.duration)] = 0
    records_size: Annotated[int, BeforeValidator(values.size)] = 10**9
    _declines_tls: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _tls_may_be_false(cls, typed: Any, validate: Callable[[Any], "RouterSection"]) -> "RouterSection":
        tls = typed.get("tls") if isinstance(typed, dict) else None
        if not (isinstance(tls, str) and tls.strip().lower() in ("false", "no", "off")):
            return validate(typed)
        router = validate(typed | {"tls": None})
        router._declines_tls = True
        return router

    @property
    def says_nothing_of_tls(self) -> bool:
        return not (self.tls or self._declines_tls)


class CanarySection(StrictKeys):
    restart: Switch = True


class MonitoringSection(StrictKeys):
    prometheus: Switch = False
    grafana: Switch = False


class Candidate(Section):
    """A change to a host file, for `optimize` to try."""

    layout: Annotated[list[WorkerRole], BeforeValidator(values.roles)] = []
    kernels: Annotated[Kernels, BeforeValidator(values.kernels)] | None = None
    model: Annotated[str, BeforeValidator(values.model_source)] | None = None


Candidates = Annotated[dict[str, Candidate], BeforeValidator(values.candidates)]


class HostFile(Section):
    ssh: SshTarget
    address: Address | None = None
    card: Annotated[str | Card, BeforeValidator(values.card)]
    profile: Text | None = None
    model: Annotated[str, BeforeValidator(values.model_source)] | None = None
    hub_cache: Annotated[str, BeforeValidator(values.folder)] | None = None
    sglang: Annotated[custom.Source, BeforeValidator(custom.sglang)] = DEFAULT_SGLANG
    patches: Annotated[list[str], BeforeValidator(custom.paths)] = []
    packages: Annotated[list[str], BeforeValidator(custom.packages)] = []
    workers: Annotated[list[WorkerSection], Field(min_length=1)]
    router: RouterSection = Field(default_factory=RouterSection)
    base_port: Port = 20000
    kernels: Annotated[Kernels, BeforeValidator(values.kernels)] = "auto"
    stand_in: Switch = False
    replaces: Annotated[list[str], BeforeValidator(values.units)] = []
    canary: CanarySection = Field(default_factory=CanarySection)
    monitoring: MonitoringSection = Field(default_factory=MonitoringSection)
    notify: Annotated[list[str], BeforeValidator(values.notify_urls)] = []
    heartbeat: Annotated[str, BeforeValidator(values.heartbeat_url)] = ""
    candidates: Candidates = {}


class AmpereSection(Section):
    evidence: Text = ""
    min_sglang: Version | None = None
    candidates: Candidates = {}


class Profile(Section):
    evidence: Text
    model: Text
    checkpoint: Text = ""
    min_sglang: Version
    weights_gb: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    weights_in_ram_gb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    tensor_parallel: Annotated[list[int], Field(min_length=1)]
    min_sm: int = 0
    thinks: bool = True
    calls_tools: bool = True
    thinking_switch: bool = True
    keeps_reasoning: bool = True
    keeps_calls: bool = True
    trained: bool = True
    efforts: list[Text] = []
    context: Annotated[int, Field(gt=0)] | None = None
    own_encoder: bool = False
    sparse_mla: bool = False
    scripted: bool = False
    candidates: Candidates = {}
    on_ampere: AmpereSection | None = None


_EXAMPLES = {
    "ssh": "add `ssh: user@address`, an alias from ~/.ssh/config, or `ssh: local` for this machine",
    "card": "add it, as in `card: rtx-a6000`",
    "workers": "write it as in `workers: [{role: both, gpus: [0, 1]}]`",
    "role": "add `role: prefill`, `role: decode` or `role: both`",
    "router": "write it as in `router: {port: 30000}`",
    **dict.fromkeys(
        ("tls", "cert", "key"), "write it as in `tls: {cert: /etc/tls/cert.pem, key: /etc/tls/key.pem}`"
    ),
    "canary": "write it as in `canary: {restart: false}`",
    "monitoring": "write it as in `monitoring: {prometheus: true}`",
}
_SHAPES = {
    "model_type": "must be a mapping",
    "list_type": "must be a list",
    "too_short": "is empty",
    "missing": "is missing",
}
_NESTED: dict[str | int, type[StrictKeys]] = {
    "workers": WorkerSection,
    "router": RouterSection,
    "tls": TlsSection,
    "canary": CanarySection,
    "monitoring": MonitoringSection,
}
S = TypeVar("S", bound=Section)


def validate(schema: type[S], document: dict[str, Any], path: Path) -> S:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        # A misspelled key is also a missing one, and the misspelling is the cause.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        refuse_any([_problem(schema, detail, path) for detail in details[:MAX_PROBLEMS]])
        raise


def _problem(schema: type[Section], detail: ErrorDetails, path: Path) -> Problem:
    location = detail["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    name = [part for part in location if isinstance(part, str)][-1]
    if detail["type"] == "extra_forbidden":
        above = [part for part in location[:-1] if isinstance(part, str)]
        section = Candidate if location[0] == "candidates" else _NESTED[above[-1]] if above else schema
        return Problem(f"{path}: unknown key {key}", values.suggestion(name, section.model_fields))
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, values.BadValue):
        return Problem(f"{path}: {key} {cause}", cause.help)
    what = _SHAPES.get(detail["type"], f"is wrong: {detail['msg'].lower()}")
    return Problem(f"{path}: {key} {what}", _EXAMPLES.get(name, "see docs/describing-a-host.md"))
