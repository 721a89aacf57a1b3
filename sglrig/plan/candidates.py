"""Applies candidates to the text of a host file. What `optimize` measures is the text that it prints."""

import difflib
import hashlib
import io
import json
import re
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

from sglrig.agent.flags import FlagValue
from sglrig.base.errors import Refused
from sglrig.plan import plan_of, values
from sglrig.plan.document import parse_document
from sglrig.plan.files import Sources, read_sources, sources_of
from sglrig.plan.model import Plan
from sglrig.plan.ports import BLOCK
from sglrig.plan.schema import Candidate, RouterSection
from sglrig.plan.services import kernels, model_source, worker_flags

_NUMBER = re.compile(r"(0|[1-9][0-9]{0,14})(\.[0-9]{1,9})?")


@dataclass(frozen=True)
class Configuration:
    text: bytes
    sources: Sources

    @classmethod
    def read(cls, host: str, ssh: str | None) -> "Configuration":
        sources = read_sources(host, ssh)
        if any(worker.names_a_model for worker in sources.host.workers):
            raise Refused(
                f"{sources.host_path}: a search is for one model, and workers here name their own",
                "search with a host file that has one model's workers, and its profile at the top",
            )
        return cls(sources.host_path.read_bytes(), sources)

    @property
    def candidates(self) -> dict[str, Candidate]:
        """Returns the profile's and then the host file's, in the order in which they are tried."""
        listed = self.sources.profile.candidates | self.sources.host.candidates
        return {name: one for name, one in listed.items() if one != Candidate()}

    @property
    def plan(self) -> Plan:
        return plan_of(self.sources)

    @property
    def trial_plan(self) -> Plan:
        """Returns the plan with its router on a spare loopback port, where no client finds it."""
        host = self.sources.host
        port = max({host.base_port + BLOCK - 1, host.base_port + BLOCK - 2} - {host.router.port})
        router = RouterSection.model_construct(port=port, args=host.router.args, env=host.router.env)
        hidden = host.model_copy(update={"router": router, "replaces": []})
        return plan_of(replace(self.sources, host=hidden))

    @property
    def digest(self) -> str:
        """Names what the workers would run with, whatever its order or spelling."""
        sources = self.sources
        workers = [
            [
                one.role,
                one.gpus,
                {name: value for name, value in worker_flags(sources, one).items() if value is not False},
                sources.profile.env | sources.host.env | one.env,
            ]
            for one in sources.host.workers
        ]
        settings = [workers, kernels(sources), model_source(sources)]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]

    def changed(self, candidate: Candidate) -> "Configuration":
        """Returns the configuration with a candidate's changes, or refuses it as `plan` would."""
        path, yaml, written = self.sources.host_path, YAML(), io.BytesIO()
        yaml.preserve_quotes, yaml.width = True, values.MAX_TEXT
        try:
            document = yaml.load(self.text)
        except YAMLError as error:
            raise Refused(f"{path} cannot be rewritten", "simplify its YAML", str(error)) from None
        dash = 2 if document["workers"].fa.flow_style() else document["workers"].lc.col
        yaml.indent(mapping=2, sequence=dash + 2, offset=dash)
        _change(document, candidate, self.sources)
        yaml.dump(document, written)
        keys = parse_document(written.getvalue(), path) | {"ssh": self.sources.host.ssh}
        result = Configuration(written.getvalue(), sources_of(keys, path))
        plan_of(result.sources)
        return result

    def diff_to(self, other: "Configuration") -> str:
        name = str(self.sources.host_path)
        before, after = (one.text.decode("utf-8-sig", "replace").splitlines() for one in (self, other))
        return "\n".join(difflib.unified_diff(before, after, name, name, lineterm=""))


def _change(document: CommentedMap, candidate: Candidate, sources: Sources) -> None:
    workers = sources.host.workers
    if candidate.layout and candidate.layout != [one.role for one in workers]:
        _divide_cards(document["workers"], candidate, sources)
    is_split = "prefill" in (candidate.layout or [one.role for one in workers])
    for name, value in candidate.args.items():
        is_set = not candidate.layout and all(
            worker_flags(sources, one).get(name, False) == value for one in workers
        )
        if not is_set and (is_split or not name.startswith("disaggregation-")):
            _set(document, "args", name, value)
    for name, value in candidate.env.items():
        _set(document, "env", name, value)
    for key in ("kernels", "model"):
        if getattr(candidate, key):
            document[key] = getattr(candidate, key)


def _set(document: CommentedMap, section: str, name: str, value: FlagValue) -> None:
    """Sets a flag or a variable for all the workers, under the spelling that the file already has."""

    def spellings(entries: dict[str, Any] | None) -> list[str]:
        return [key for key in entries or () if (values.flag_name(key) if section == "args" else key) == name]

    for worker in document["workers"]:
        for key in spellings(worker.get(section)):
            del worker[section][key]
    if not document.get(section):
        document[section] = CommentedMap()
    is_number = isinstance(value, str) and _NUMBER.fullmatch(value)
    document[section][next(iter(spellings(document[section])), name)] = (
        YAML().load(value) if is_number else value
    )


def _divide_cards(listed: CommentedSeq, candidate: Candidate, sources: Sources) -> None:
    """Gives each role of the layout an equal share of the cards, and the settings that its role had."""
    cards, count = [gpu for one in sources.host.workers for gpu in one.gpus], len(candidate.layout)
    hint = "change `workers` by hand, and search again"
    if sources.spans_machines:
        raise Refused("a layout divides the cards of one machine, and this host has several", hint)
    if len(cards) % count:
        raise Refused(f"{len(cards)} cards cannot be divided among {count} workers", hint)
    own = {one.role: typed for one, typed in zip(sources.host.workers, listed, strict=True)}
    share, workers = len(cards) // count, []
    for number, role in enumerate(candidate.layout):
        keys: dict[str, Any] = {"role": role} | ({"gpus": cards[number * share :][:share]} if cards else {})
        keys |= {key: dict(own[role][key]) for key in ("args", "env") if own.get(role, {}).get(key)}
        workers.append(CommentedMap(keys))
        workers[-1].fa.set_flow_style()
    listed[:] = workers
