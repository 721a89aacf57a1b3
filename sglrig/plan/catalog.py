"""`sglrig profiles`: what each shipped profile gets from some cards, by rehearsals that were stored."""

import json
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

from sglrig.base.console import note, say, table
from sglrig.base.errors import Refused
from sglrig.base.paths import REHEARSALS
from sglrig.plan.cards import CARDS
from sglrig.plan.files import profiles_by_name
from sglrig.plan.model import AMPERE_SM
from sglrig.plan.schema import DEFAULT_SGLANG, Profile
from sglrig.plan.values import suggestion
from sglrig.runtime.custom import is_older

MOST_GPUS = 8  # of one worker, in the stored rehearsals
ROOMY_CONTEXT = 131_072  # a worker that holds this many tokens gets no more cards
LEAST_CONTEXT = 57_344  # `verify` asks for room for an agent's prompt and its output
_CONTEXT_STEP = 8192  # a rehearsal's estimate is rounded down to this
_USUAL_CARDS = ("rtx-a6000", "rtx-pro-6000", "cpu")
_MOST_IN_A_HOST = 64


@dataclass(frozen=True)
class Fit:
    profile: str
    model: str
    workers: list[dict[str, Any]]  # as in a host file
    context: int
    requests: int | None  # at once, on all the workers. None where SGLang decides at its start
    evidence: str
    card: str
    sglang: str


def release_for(profile: Profile) -> str:
    return profile.min_sglang if is_older(DEFAULT_SGLANG, profile.min_sglang) else DEFAULT_SGLANG


def show(name: str | None, card: str | None, gpus: int | None, as_json: bool) -> None:
    """Lists the profiles that fit, or prints a host file for the one that is named."""
    profiles, card = profiles_by_name(), _known_card(card, gpus)
    if name is not None:
        if (name := name.strip().lower()) not in profiles:
            raise Refused(f"there is no profile named {name!r}", suggestion(name, profiles))
        profiles = {name: profiles[name]}
    stored = json.loads(REHEARSALS.read_bytes())
    fits = []
    for title, profile in profiles.items():
        rehearsals = stored.get(title, {}).get("fits", [])
        found = (_fit(title, profile, rehearsals, one, gpus) for one in ([card] if card else _USUAL_CARDS))
        fits += list(filter(None, found))[:1]
    cards = f"{gpus} x {card}" if gpus else f"{card}"
    if name is not None and not fits:
        raise Refused(f"the profile {name} does not fit {cards}", "without a name, this lists those that do")
    if as_json:
        say(json.dumps(list(map(asdict, fits)), indent=2))
    elif name is not None:
        say(host_file(fits[0], profiles[name]))
    elif fits:
        say(_as_table(fits))
        note(
            "\nThese are rehearsals, without a card. Add a profile's name for a host file, and its evidence."
        )
    else:
        note(f"No shipped profile fits {cards} with room for an agent. A host file can name any other model.")


def _known_card(card: str | None, gpus: int | None) -> str | None:
    if card is not None and (card := card.strip().lower()) not in CARDS:
        hint = "For another card, describe it in a host file and run `plan --resolve`"
        raise Refused(f"no rehearsal is stored for the card {card!r}", f"{suggestion(card, CARDS)}. {hint}")
    if gpus is not None and card in (None, "cpu"):
        raise Refused("--gpus needs the name of a GPU", "add it, as in --card rtx-a6000")
    if gpus is not None and not 0 < gpus <= _MOST_IN_A_HOST:
        raise Refused(f"--gpus is {gpus}", f"write a number from 1 to {_MOST_IN_A_HOST}")
    return card


def _fit(
    name: str, profile: Profile, rehearsals: list[dict[str, Any]], card: str, gpus: int | None
) -> Fit | None:
    """Takes the largest stored worker that the cards allow, as many times as they do."""
    on_ampere = profile.on_ampere if CARDS[card].sm in AMPERE_SM else None
    about = ((on_ampere and on_ampere.evidence) or profile.evidence).strip(), card, release_for(profile)
    if card == "cpu":
        limits = (profile.context, profile.args.get("max-total-tokens"))
        requests = int(str(profile.args.get("max-running-requests", 0))) or None
        context = min(int(str(one)) for one in limits if one)
        return (
            None
            if profile.min_sm
            else Fit(name, profile.model, [{"role": "both"}], context, requests, *about)
        )
    possible = [one for one in rehearsals if one["card"] == card and one["gpus"] <= (gpus or MOST_GPUS)]
    if not possible:
        return None
    best = max(possible, key=lambda one: one["gpus"])
    size, context = best["gpus"], best["context"] // _CONTEXT_STEP * _CONTEXT_STEP
    starts = range(0, (gpus or size) - size + 1, size)
    workers = [{"role": "both", "gpus": list(range(start, start + size))} for start in starts]
    return Fit(name, profile.model, workers, context, best["requests"] * len(workers), *about)


def host_file(fit: Fit, profile: Profile) -> str:
    """Returns a host file that asks for no more than fits."""
    lines = textwrap.wrap(fit.evidence, 108, initial_indent="# ", subsequent_indent="# ")
    lines += [
        "ssh: local" if fit.card == "cpu" else "ssh: HOST  # an alias from ~/.ssh/config, or user@address"
    ]
    lines += [f"card: {fit.card}", f"profile: {fit.profile}", f"sglang: {fit.sglang}"]
    each = (fit.requests or 0) // len(fit.workers)
    limits = {
        "context-length": (fit.context, profile.args.get("context-length") or profile.context),
        "max-running-requests": (each, profile.args.get("max-running-requests")),
    }
    lowered = [
        f"  {flag}: {fits}" for flag, (fits, asked) in limits.items() if asked and fits < int(str(asked))
    ]
    if lowered and fit.card != "cpu":
        lines += ["args:  # what each worker's cards have room for", *lowered]
    cards = (f", gpus: {one['gpus']}" if "gpus" in one else "" for one in fit.workers)
    return "\n".join([*lines, "workers:", *(f"  - {{role: both{own}}}" for own in cards)])


def _as_table(fits: list[Fit]) -> str:
    rows: list[tuple[object, ...]] = [("PROFILE", "MODEL", "WORKERS", "CONTEXT", "REQUESTS")]
    for one in fits:
        size = len(one.workers[0].get("gpus", ()))
        workers = f"{len(one.workers)}, with {size} x {one.card}" if size else "1, on the CPU"
        rows.append((one.profile, one.model, workers, f"{one.context:,}", one.requests or "-"))
    return table(rows, right=(3, 4))
