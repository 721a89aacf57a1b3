"""`sglrig upgrade`: carries the series, and then says what the new SGLang does to a host."""

from dataclasses import replace
from pathlib import Path

from sglrig.base.console import say
from sglrig.base.errors import Failed
from sglrig.base.paths import HOSTS
from sglrig.plan.custom import COMMIT, Source
from sglrig.plan.document import read_document
from sglrig.plan.files import Sources, read_sources
from sglrig.plan.grouping import by_model
from sglrig.plan.model import Worker
from sglrig.plan.services import kernels, plan_workers
from sglrig.runtime import sources
from sglrig.runtime.custom import GitCommit, is_release
from sglrig.runtime.packages import release_number, stock_tree
from sglrig.runtime.patching.series import Series, known_versions, load_series
from sglrig.series import own_patches
from sglrig.series.cases import Scope
from sglrig.series.editing import case_runner, scope_of
from sglrig.series.hooks import changed_hooks
from sglrig.series.impact import KnownSettings, changes_to_own, other_defaults
from sglrig.series.origins import origins_of
from sglrig.series.prepare import lock_of, series_of
from sglrig.series.rebase import rebase


def upgrade(to: str, host: str | None = None, origin: str | None = None, out: Path | None = None) -> None:
    """`to` is a release, or another commit for a host that is on one.

    Without a host, it carries the own patches of each host file in deploy/hosts/.
    """
    names = (
        [host]
        if host
        else [str(path) for path in sorted(HOSTS.glob("*.yml")) if read_document(path).get("patches")]
    )
    hosts = [read_sources(name, None) for name in names]
    source = hosts[0].custom.source if host else None
    target: Source
    if isinstance(source, GitCommit) and COMMIT.fullmatch(to.lower()):
        target = {"git": source.git, "ref": to.lower()}
    else:
        target = release_number(to)
        rebase(target, origin, out)

    for current in hosts:
        new = _on(current, target)
        new_series = load_series(new.sglang, out) if out and is_release(new.sglang) else _series(new)
        old = _before(current, new.sglang)
        old_series = _series(old)
        if host:
            _report(old, new, new_series)
        if current.host.patches:
            own_patches.carry(str(current.host_path), (old_series, old.custom), (new_series, new.custom))
    if host and hosts[0].sglang != _on(hosts[0], target).sglang and not out:
        key = f"sglang: {target}" if isinstance(target, str) else f"ref: {target['ref']}"
        say(f"To move the host, set `{key}` in {hosts[0].host_path}, and deploy.")


def _on(host: Sources, sglang: Source) -> Sources:
    return replace(host, host=host.host.model_copy(update={"sglang": sglang}))


def _series(host: Sources) -> Series:
    if source := host.custom.source:
        sources.keep(source)
    return series_of(host.sglang, host.custom)


def _before(host: Sources, version: str) -> Sources:
    """Returns the host as it is. If its file names the new SGLang already, the nearest other stands in."""
    if host.sglang != version and (host.sglang in known_versions() or not is_release(host.sglang)):
        return host
    others = [one for one in known_versions() if one != version and is_release(one)]
    return _on(host, origins_of(version, others)[0])


def _report(old: Sources, new: Sources, new_series: Series) -> None:
    models = by_model(old)
    workers = plan_workers(*models)
    before, after = _settings(old, _series(old), workers), _settings(new, new_series, workers)
    hooks = changed_hooks(stock_tree(old.sglang), stock_tree(new.sglang))
    unused = " (this host loads none)" if {*map(kernels, models)} == {"stock"} else ""
    sections = {
        "Its flags and variables": changes_to_own(workers, before, after),
        "New defaults of what it does not set": other_defaults(workers, before, after),
        f"Kernel hooks whose call sites have changed{unused}": hooks,
        "Its packages, which still override this SGLang's": list(map(str, old.custom.packages)),
    }
    say(f"{old.host_path}, from SGLang {old.sglang} to {new.sglang}:")
    for title, lines in sections.items():
        say("\n    ".join([f"  {title}:{'' if lines else ' none'}", *lines]))


def _settings(host: Sources, series: Series, workers: list[Worker]) -> KnownSettings:
    lock = None if is_release(host.sglang) else lock_of(host.sglang, "cpu", host.custom)
    with case_runner(host.sglang, Scope() if lock else scope_of(series), lock) as runner:
        if runner.harness is None:
            assert runner.obstacle
            raise Failed(runner.obstacle.message, evidence=runner.obstacle.evidence)
        return KnownSettings.of(runner.harness, workers)
