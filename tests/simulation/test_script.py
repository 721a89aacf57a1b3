import json

from sglrig_scripted.markers import ASSISTANT, END_THINK, THINK, USER
from sglrig_scripted.script import replies, reply


def test_it_thinks_only_when_the_prompt_opens_a_thought():
    assert reply(f"{USER}Hi{ASSISTANT}{THINK}").endswith(f".{END_THINK}You said: Hi")
    assert reply(f"{USER}Hi{ASSISTANT}{END_THINK}") == "You said: Hi"


def test_it_calls_the_tool_that_fits_the_request():
    schema = {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
    tools = "\n".join(
        json.dumps({"name": name, "parameters": schema}) for name in ("get_time", "get_weather")
    )
    written = reply(f"{tools}\n{USER}The weather in Oslo?{ASSISTANT}{END_THINK}")
    assert 'invoke name="get_weather"' in written
    assert 'name="city" string="true">Oslo<' in written
    assert 'name="days" string="false">1<' in written


def test_it_answers_in_words_and_keeps_a_call_in_reserve_when_greeted():
    words, call = replies(f'{{"name": "get_time"}}\n{USER}Hello{ASSISTANT}{END_THINK}')
    assert words == "You said: Hello"
    assert 'invoke name="get_time"' in call


def test_it_passes_a_tools_result_on():
    assert reply(f"{USER}<tool_result>rain</tool_result>{ASSISTANT}{END_THINK}") == "The tool said: rain"
