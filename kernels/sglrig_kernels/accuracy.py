"""FlashMLA's tolerances. Each function says what is wrong, or None."""

import torch

Result = tuple[torch.Tensor, torch.Tensor]


def attention_fault(got: Result, wanted: Result) -> str | None:
    return out_fault(got[0], wanted[0]) or _outliers("lse", got[1], wanted[1], 1e-6, 8.01 / 65536)


def out_fault(got: torch.Tensor, wanted: torch.Tensor) -> str | None:
    if fault := _outliers("out", got, wanted, 1e-3, 2.01 / 128):
        return fault
    a, b = got.double(), wanted.double()
    size = float((a * a + b * b).sum())
    difference = 1 - 2 * float((a * b).sum()) / size if size else 0.0
    return None if difference < 5e-6 else f"out has a cosine difference of {difference:.2g}"


def logits_fault(got: torch.Tensor, wanted: torch.Tensor, tolerance: float = 1e-3) -> str | None:
    """By each row's relative norm, over the live logits."""
    live = wanted.isfinite()
    error, size = torch.where(live, got - wanted, 0).norm(dim=1), torch.where(live, wanted, 0).norm(dim=1)
    wrong = int((~(error <= tolerance * size)).sum())
    return f"{wrong} rows of logits are off" if wrong else None


def _outliers(
    name: str, got: torch.Tensor, wanted: torch.Tensor, absolute: float, relative: float
) -> str | None:
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return f"{name} is {got.dtype} {list(got.shape)}, not {wanted.dtype} {list(wanted.shape)}"
    a, b = got.float(), wanted.float()
    close = (a == b) | (b.isfinite() & ((a - b).abs() <= (relative * b.abs()).clamp(min=absolute)))
    return None if close.all() else f"{int((~close).sum())} values of {name} are off"
