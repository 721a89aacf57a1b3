"""An exception in the scripted model would end its worker."""

import json

import pytest

from sglrig_scripted.markers import ASSISTANT, END_THINK, USER
from sglrig_scripted.script import reply


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": True}},
        {"properties": {"a": {}}, "required": 7},
        {"properties": [], "required": [None, 7]},
        {"properties": {"a": {"enum": [], "type": ["string", "null"]}}},
        "text",
    ],
)
def test_a_tool_with_an_odd_schema_is_called(schema):
    tool = json.dumps({"name": "odd", "parameters": schema})
    assert 'invoke name="odd"' in reply(f"{tool}\n{USER}Use it.{ASSISTANT}{END_THINK}")
