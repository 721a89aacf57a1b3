"""Makes the recipes of a plan's runtimes, with any lock or series that they lack."""

import hashlib
from pathlib import Path

from sglrig.agent.stored import write_file
from sglrig.base.console import note, step
from sglrig.base.errors import Failed, Refused
from sglrig.base.hints import upgrade_command
from sglrig.base.paths import OVERRIDES, data_dir
from sglrig.plan.model import Plan
from sglrig.runtime import locks, sources
from sglrig.runtime.custom import Custom
from sglrig.runtime.packages import patched_files, requirement_of, stock_tree
from sglrig.runtime.patching import own
from sglrig.runtime.patching.series import Series, find_series
from sglrig.runtime.recipe import Recipe, lock_file, recipe_for, router_recipe, runtime_id
from sglrig.series.rebase import carried_series


def recipes_of(plan: Plan) -> dict[str, Recipe]:
    """Returns the plan's recipes by their ids, or refuses what cannot be built. It contacts no host."""
    device, wanted = plan.card.device, plan.runtimes
    kinds = [one for one in (True, False) if runtime_id(plan.sglang, device, plan.custom, one) in wanted]
    patched = [recipe_of(plan, device, kernels) for kernels in kinds]
    return {one.id: one for one in (*(one.base for one in patched), *patched, router_recipe()) if one}


def recipe_of(plan: Plan, device: str, kernels: bool = True) -> Recipe:
    custom = plan.custom
    try:
        if custom.source:
            sources.keep(custom.source)
        lock = lock_of(plan.sglang, device, custom)
        series = series_of(plan.sglang, custom)
    except Failed as error:
        first, *more = error.problems
        raise Refused(f"{plan.file}: {first.message}", first.help, first.evidence, more) from None
    check_own_patches(series, custom, plan.file)
    return recipe_for(plan.sglang, device, custom, kernels, series, lock)


def series_of(sglang: str, custom: Custom) -> Series:
    return find_series(sglang) or carried_series(sglang, lock_of(sglang, "cpu", custom))


def lock_of(sglang: str, device: str, custom: Custom) -> str:
    """Returns the lock. A new one is kept, so that a requirement without a version is resolved only once."""
    base = lock_file(sglang, device)
    if base and not custom.packages:
        return base.read_text()
    packages = [one if isinstance(one, str) else requirement_of(sources.keep(one)) for one in custom.packages]
    inputs = ascii([(base or OVERRIDES).read_text(), custom.package_lines]).encode()
    path = data_dir() / "locks" / f"{sglang}-{device}-{hashlib.sha256(inputs).hexdigest()[:12]}.txt"
    if not path.exists():
        text = _resolved(sglang, device, packages)
        before = locks.versions_in(base.read_text()) if base else {}
        for name, version in locks.versions_in(text).items() if base else ():
            if version != before.get(name):
                note(
                    f"  {name}: {version}, {f'in the place of {before[name]}' if name in before else 'added'}"
                )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, text)
    return path.read_text()


def check_own_patches(series: Series, custom: Custom, host_file: str) -> None:
    """Refuses the first of the owner's patches that does not apply after the series."""
    if not custom.patches:
        return
    stock, files = stock_tree(series.version), patched_files(series)

    def read(name: str) -> bytes | None:
        return files[name] if name in files else own.read_file(stock, name)

    for path in (Path(patch.path) for patch in custom.patches):
        try:
            files.update(own.changes_of(f"{host_file}: patches: {path}", own.read_patch(path), read))
        except Refused as error:
            (problem,) = error.problems
            hint = (
                f"it must apply to SGLang {series.version}, after the series and the patches before it\n"
                "to carry it over, keep the SGLang that it fits in the host file, and run: "
            ) + upgrade_command("VERSION", host_file)
            raise Refused(problem.message, problem.help or hint, problem.evidence) from None


def _resolved(sglang: str, device: str, packages: list[str]) -> str:
    try:
        with step(f"Lock the dependencies of SGLang {sglang} for {device}"):
            return locks.lock(sglang, device, packages=packages)[f"{device}.txt"]
    except Failed as error:
        (problem,) = error.problems
        if problem.help or not packages:
            raise
        raise Failed(
            f"{problem.message} with {', '.join(packages)}", "correct `packages`", problem.evidence
        ) from None
