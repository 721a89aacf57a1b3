"""The cards that a host file can name."""

import json
import re

from sglrig.plan.model import Card

CARDS = {
    card.name: card
    for card in (
        Card(name="cpu", memory_gb=0, sm=0, reported_as=""),
        Card(name="rtx-pro-6000", memory_gb=96, sm=120, reported_as=r"RTX PRO 6000\b"),
        Card(name="rtx-5090", memory_gb=32, sm=120, reported_as=r"RTX 5090\b"),
        Card(name="rtx-6000-ada", memory_gb=48, sm=89, reported_as=r"RTX 6000 Ada\b"),
        Card(name="rtx-4090", memory_gb=24, sm=89, reported_as=r"RTX 4090\b"),
        Card(name="rtx-a6000", memory_gb=48, sm=86, reported_as=r"RTX A6000\b"),
        Card(name="rtx-3090", memory_gb=24, sm=86, reported_as=r"RTX 3090\b"),
        Card(name="a100-80gb", memory_gb=80, sm=80, reported_as=r"\bA100\b.*80GB"),
        Card(name="h100", memory_gb=80, sm=90, reported_as=r"\bH100\b"),
        Card(name="h200", memory_gb=141, sm=90, reported_as=r"\bH200\b"),
    )
}
MEMORY_TOLERANCE = 0.9  # ECC and the driver keep some of a card's memory back


def is_card(card: Card, name: str, memory_mib: int | None, sm: int | None) -> bool:
    """Whether what nvidia-smi reports is this card. A figure that it does not give is taken on trust."""
    enough = memory_mib is None or memory_mib >= card.memory_gb * 1024 * MEMORY_TOLERANCE
    return bool(re.search(card.reported_as, name)) and enough and sm in (None, card.sm)


def card_as_yaml(name: str, memory_mib: int | None, sm: int | None) -> str:
    """Returns the value of `card` for what nvidia-smi reports: a known card's name, or else a description."""
    known = (card.name for card in CARDS.values() if card.sm and is_card(card, name, memory_mib, sm))
    memory = round(memory_mib / 1024) if memory_mib else "GIB"
    return next(known, f"{{name: {json.dumps(name)}, memory_gb: {memory}, sm: {sm or 'SM'}}}")
