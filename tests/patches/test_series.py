"""The form of the shipped series."""

import re

import pytest

from sglrig.base.paths import PATCHES
from sglrig.runtime.patching.series import load_series, versions
from sglrig.runtime.patching.store import Patch
from sglrig.series.cases import all_cases


@pytest.mark.parametrize("version", versions())
def test_each_patch_names_real_cases_and_follows_what_it_requires(version):
    known, earlier = {case.id for case in all_cases()}, set()
    for patch in map(Patch.read, load_series(version).patches):
        assert patch.field("Description")
        assert patch.field("Forwarded")
        assert set() < set(patch.field("Cases")) <= known
        assert set(patch.field("Requires")) <= earlier
        earlier.add(patch.name)


def test_each_patch_file_is_in_a_series_and_stands_once():
    used = {path for version in versions() for path in load_series(version).patches}
    assert used == set(PATCHES.glob("*/*.patch"))
    texts = [re.sub(r"(?m)^@@.*", "", path.read_text()) for path in used]
    assert len(set(texts)) == len(texts)


def test_case_ids_are_unique():
    ids = [case.id for case in all_cases()]
    assert len(set(ids)) == len(ids)


def test_the_modules_import_nothing_of_sglang():
    for path in (PATCHES / "modules").rglob("*.py"):
        assert not re.search(r"(?m)^\s*(from|import) sglang", path.read_text()), path
