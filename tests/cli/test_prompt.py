"""The files that `sglrig prompt` refuses, before it asks any server."""

import pytest

from tests.support.cli import sglrig


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "cannot be read"), ("", "is not JSON"), ("[" * 100_000, "is not JSON"), ("[]", "has neither")],
    ids=["missing", "empty", "deep", "a list"],
)
def test_a_file_that_holds_no_request_is_named(tmp_path, text, cause):
    file = tmp_path / "request.json"
    if text is not None:
        file.write_text(text)
    assert f"{file} {cause}" in sglrig("prompt", "demo", file, expect=2)
