"""Holds a recording, and a server's log-probabilities, against the reference.

Each layer of the reference gets the input that SGLang's had, and the rows that SGLang chose. So a layer's
error is its own, and a near tie in the indexer does not pass for an error of attention. The log-probabilities
take nothing from SGLang but its tokens, and so cover all that lies between the layers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sglrig_tiny_v4.checkpoint import CHOSEN, RATIOS
from sglrig_tiny_v4.reference import Reference

WORST, TYPICAL = 2.0, 1.5  # the errors that are allowed, in units of the FP8 noise
Reply = dict[str, Any]  # SGLang's meta_info, and the prompt


@dataclass
class Measure:
    allowed: float = WORST
    error: float = 0  # of SGLang, against the exact reference
    noise: float = 0  # of the rounded reference, against the same

    def add(self, errors: Tensor, noises: Tensor) -> None:
        self.error = max(self.error, float(errors.nan_to_num(torch.inf, torch.inf).max()))
        self.noise = max(self.noise, float(noises.max()))

    @property
    def passes(self) -> bool:
        return self.error <= self.allowed * self.noise


@dataclass
class Result:
    measures: dict[str, Measure] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def measure(self, name: str, allowed: float = WORST) -> Measure:
        return self.measures.setdefault(name, Measure(allowed))


class Recording:
    """One rank's rows. Each follows the row that last wrote the slot before it, so they form a tree."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.steps = [torch.load(path) for path in sorted(folder.glob(f"rank-{rank}-step-*.pt"))]
        self.rows = {
            name: torch.cat([step["rows"][name] for step in self.steps]) for name in self.steps[0]["rows"]
        }
        self.cases = [step["case"] for step in self.steps for _ in step["rows"]["slot"]]
        self.parents: list[int | None] = []
        writers: dict[int, int] = {}
        places = zip(*(self.rows[name].tolist() for name in ("position", "slot", "slot before")), strict=True)
        for row, (position, slot, before) in enumerate(places):
            self.parents.append(writers[before] if position else None)
            writers[slot] = row

    def sequences(self, case: str) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
        """Yields each sequence that ends in the case, and which of its rows the case computed."""
        own = {row for row, name in enumerate(self.cases) if name == case}
        for leaf in sorted(own - {self.parents[row] for row in own}):
            path = [leaf]
            while (parent := self.parents[path[-1]]) is not None:
                path.append(parent)
            path.reverse()
            yield (
                {name: rows[path] for name, rows in self.rows.items()},
                torch.tensor([row in own for row in path]),
            )


def compare(reference: Reference, ranks: Sequence[Recording], case: str, replies: Sequence[Reply]) -> Result:
    result = Result()
    for rank, recording in enumerate(ranks):
        for rows, own in recording.sequences(case):
            for number in range(len(RATIOS)):
                _compare_layer(reference, number, rank, rows, own, result)
        for step in recording.steps:
            result.counts += _counts(step, rank) if step["case"] == case else Counter()
    result.measures["log-probabilities"] = compare_replies(reference, replies)
    for reply in replies:
        steps = reply.get("spec_verify_ct") or reply["completion_tokens"]
        result.counts += {
            "cached tokens": reply["cached_tokens"],
            "accepted drafts": reply["completion_tokens"] - 1 - steps,
        }
    return result


def compare_replies(reference: Reference, replies: Sequence[Reply]) -> Measure:
    """Measures the root mean square over the likeliest tokens of a reply's steps, in the worst reply."""
    measure = Measure()
    for reply in replies:
        tokens = reply["prompt"] + [token for _, token, *_ in reply["output_token_logprobs"]]
        top = torch.tensor([[entry[:2] for entry in step] for step in reply["output_top_logprobs"]])
        exact, rounded = (
            reference.log_probabilities(tokens[:-1], rounded)[-len(top) :].gather(1, top[..., 1].long())
            for rounded in (False, True)
        )
        measure.add(*((one - exact).square().mean().sqrt() for one in (top[..., 0], rounded)))
    return measure


def _compare_layer(
    reference: Reference, number: int, rank: int, rows: dict[str, Tensor], own: Tensor, result: Result
) -> None:
    chosen = _chosen_rows(rows[f"chosen {number}"], rows["slot"]) if RATIOS[number] == 4 else None
    exact, rounded = (reference.attend(number, rows[f"input {number}"], chosen, one) for one in (False, True))
    got = rows[f"output {number}"].float()
    heads = slice(rank * got.shape[1], (rank + 1) * got.shape[1])
    wanted = exact.output[own, heads]
    errors = [
        (one - wanted).norm(dim=-1) / wanted.norm(dim=-1) for one in (got[own], rounded.output[own, heads])
    ]
    result.measure(f"attention {number}, worst head").add(*errors)
    result.measure(f"attention {number}, mean", TYPICAL).add(*(one.mean() for one in errors))
    if (
        chosen is not None
        and exact.scores is not None
        and rounded.scores is not None
        and exact.scores.numel()
    ):
        visible = torch.arange(exact.scores.shape[1]) < (rows["position"][:, None] + 1) // 4
        by_rounded = rounded.scores.masked_fill(~visible, -torch.inf).argsort(descending=True)[:, :CHOSEN]
        by_rounded = by_rounded.masked_fill(~visible.gather(1, by_rounded), -1)
        regrets = (_regret(one[own], exact.scores[own], visible[own]) for one in (chosen, by_rounded))
        result.measure(f"indexer {number}").add(*regrets)


def _chosen_rows(slots: Tensor, token_slots: Tensor) -> Tensor:
    """Turns slots of the compressed cache into rows of this sequence. Any other slot becomes -1."""
    own = token_slots[3::4] // 4
    rows = torch.full((max(int(slots.max()), int(token_slots.max())) + 2,), -1)
    rows[own] = torch.arange(len(own))
    return rows[slots.long().clamp(min=-1)]


def _regret(chosen: Tensor, scores: Tensor, visible: Tensor) -> Tensor:
    """Returns by how many standard deviations the best row left out beats the worst one chosen.

    It is infinite unless as many rows were chosen as could be, each once, and none from the future.
    """
    times = torch.zeros(len(scores), scores.shape[1] + 1).scatter_add(1, chosen + 1, torch.ones(chosen.shape))
    taken, due = times[:, 1:] > 0, visible.sum(1).clamp(max=CHOSEN)
    gap = scores.masked_fill(taken | ~visible, -torch.inf).amax(1) - scores.masked_fill(
        ~taken, torch.inf
    ).amin(1)
    whole = ((taken & visible).sum(1) == due) & ((chosen >= 0).sum(1) == due)
    return torch.where(whole, torch.where(gap > 0, gap / scores.std(1, correction=0), 0), torch.inf)


def _counts(step: dict[str, Any], rank: int) -> Counter[str]:
    """Counts what a step shows of the server's ways."""
    positions, requests = step["rows"]["position"], step["rows"]["request"]
    if rank:
        return Counter({"rows of further ranks": len(positions)})
    is_prefill = step["mode"] == "EXTEND"
    return Counter(
        {
            "rows": len(positions),
            "choices": int(((positions + 1) // 4 > CHOSEN).sum()),
            "mixed batches": int(len(requests.unique()) > 1),
            "continued prefills": int(is_prefill and positions[0] > 0),
            "verify rows": len(positions) * (step["mode"] == "TARGET_VERIFY"),
            "graph replays": int(step["replayed"]),
        }
    )
