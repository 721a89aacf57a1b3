"""What a host file adds to its runtime: an SGLang that is not on PyPI, own patches and own packages."""

from pathlib import Path

from packaging.version import Version
from pydantic import BaseModel, ConfigDict

_NAME_DIGITS = 12


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class GitCommit(_Frozen):
    git: str
    ref: str

    @property
    def name(self) -> str:
        """Returns what stands for it wherever a release has its number."""
        return f"git-{self.ref[:_NAME_DIGITS]}"

    def __str__(self) -> str:
        return f"commit {self.ref} of {self.git}"


class Wheel(_Frozen):
    path: str  # on the operator's machine
    sha256: str

    @property
    def name(self) -> str:
        return f"wheel-{self.sha256[:_NAME_DIGITS]}"

    def __str__(self) -> str:
        return f"{self.path} (sha256 {self.sha256[:_NAME_DIGITS]})"


class OwnPatch(_Frozen):
    path: str  # on the operator's machine: the original, or the copy that an upgrade carried to this SGLang
    sha256: str
    original: str


class Custom(_Frozen):
    source: GitCommit | Wheel | None = None
    patches: list[OwnPatch] = []
    packages: list[str | Wheel] = []

    @property
    def package_lines(self) -> list[str]:
        """Names the packages by their content, and not by their place or their order."""
        return sorted(
            one if isinstance(one, str) else f"{Path(one.path).name} {one.sha256}" for one in self.packages
        )


def is_release(name: str) -> bool:
    """Whether an SGLang's name is a release's number, and not that of a commit or a wheel."""
    return not name.startswith(("git-", "wheel-"))


def is_older(name: str, release: str) -> bool:
    """Whether it is a release before that one. A commit or a wheel is taken to be new."""
    return is_release(name) and Version(name) < Version(release)
