import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.cli import sglrig
from tests.support.trees import contents

pytestmark = pytest.mark.slow


def test_the_released_wheel_is_patched_once_and_restored_to_the_byte(tmp_path):
    install = [find_uv_bin(), "pip", "install", "--quiet", "--system-certs", "--python", sys.executable]
    subprocess.run([*install, "--no-deps", "--target", tmp_path, "sglang==0.5.23"], check=True)
    stock = contents(tmp_path)
    assert sglrig("patch", "check", tmp_path, expect=1).endswith(": pristine\n")

    assert sglrig("patch", "apply", tmp_path).endswith(": patched\n")
    assert "thinking.settle" in (tmp_path / "sglang/srt/entrypoints/openai/serving_chat.py").read_text()
    assert sglrig("patch", "apply", tmp_path).endswith(": already patched\n")
    sglrig("patch", "check", tmp_path)

    sglrig("patch", "revert", tmp_path)
    assert contents(tmp_path) == stock
