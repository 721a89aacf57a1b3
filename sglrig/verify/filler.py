"""Long prompts, sized by the server's own count, so that no tokenizer is needed here."""

from random import Random

from sglrig.verify.exchange import PATHS
from sglrig.verify.server import Server

_COLOURS = ("red", "green", "blue", "grey", "white", "black", "brown", "yellow")
_THINGS = ("crate", "barrel", "pallet", "parcel", "trunk", "drum", "sack", "case")
_SAMPLE_LINES = 10
_LINE_BYTES = 50  # no tokenizer makes more tokens than bytes


def filler(lines: int, random: Random) -> list[str]:
    return [
        f"Entry {random.randrange(10_000, 100_000)}: a {random.choice(_COLOURS)} {random.choice(_THINGS)} "
        f"left from dock {random.randrange(10, 100)}."
        for _ in range(lines)
    ]


async def tokens_per_line(server: Server, model: str | None) -> float:
    counts = []
    for lines in (1, 1 + _SAMPLE_LINES):
        messages = [{"role": "user", "content": "\n".join(filler(lines, Random(0)))}]
        exchange = await server.ask(PATHS["chat"], {"model": model, "messages": messages, "max_tokens": 1})
        counts.append(min(exchange.reply.prompt_tokens or 0, 10**6))
    measured = (counts[1] - counts[0]) / _SAMPLE_LINES
    return measured if 5 <= measured <= _LINE_BYTES else _LINE_BYTES
