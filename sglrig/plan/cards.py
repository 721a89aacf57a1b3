"""The cards that a host file can name."""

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
