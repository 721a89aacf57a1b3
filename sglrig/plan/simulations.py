"""What a plan says of its simulated parts: the stand-in, the scripted weights and the twins."""

from collections.abc import Iterator

from sglrig.plan.files import Sources
from sglrig.plan.model import Model

STAND_IN = "a stand-in, and not SGLang"
_TWINS = "SGLRIG_TWINS"


def disclaimer(model: Model) -> str:
    """Says what is not real in a model's services. It is empty if all of it is."""
    if model.workers[0].stand_in:
        return f"Each worker is {STAND_IN}. The router is real."
    if _TWINS in model.workers[0].env:
        return "The weights are random, and twins stand in for SGLang's CUDA modules. All else is real."
    scripted = "Only the weights are scripted. SGLang, its patches, any KV transfer and the router are real."
    return scripted if model.scripted else ""


def host_problems(sources: Sources) -> Iterator[tuple[str, str]]:
    """Refuses a simulation out of its place.

    The stand-in passes every check, so it must never answer in a real model's name.
    """
    if sources.host.stand_in and not sources.profile.scripted:
        yield f"stand_in is set, and the profile {sources.profile_name} is a real model's", "remove stand_in"
    if sources.host.stand_in and sources.host.kernels in ("cuda", "triton"):
        yield f"stand_in is set, and only SGLang can load kernels: {sources.host.kernels}", "remove either"
    if _TWINS in sources.profile.env and sources.card.sm:
        yield (
            f"card is {sources.card.name}, and the profile {sources.profile_name} runs on the CPU only",
            "use card: cpu. `gpu-test` runs this model on a host's card",
        )
    elif _TWINS in sources.profile.env and sources.host.kernels == "cuda":
        yield "kernels is cuda, and the host has no card", "use auto, triton or stock"
