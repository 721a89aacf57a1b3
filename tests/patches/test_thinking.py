import pytest

from sglrig_chat.thinking import record_switch, settle


def thinks(body, server_kwargs=None, default=True):
    """The two calls in the order in which the patches make them."""
    body = dict(body)
    record_switch(body)
    kwargs = settle(body.get("chat_template_kwargs"), body.get("reasoning_effort"), server_kwargs, default)
    assert kwargs["thinking"] is kwargs["enable_thinking"]
    return kwargs["thinking"]


@pytest.mark.parametrize("default", [True, False])
def test_a_silent_request_gets_the_default(default):
    assert thinks({}, default=default) is default


@pytest.mark.parametrize("wanted", [True, False])
def test_each_switch_outranks_the_effort_and_the_default(wanted):
    against = {"reasoning_effort": "none" if wanted else "high"}
    for switch in (
        {"thinking": {"type": "enabled" if wanted else "disabled"}},
        {"reasoning": {"enabled": wanted}},
        {"chat_template_kwargs": {"thinking": wanted}},
        {"chat_template_kwargs": {"enable_thinking": str(wanted)}},
    ):
        assert thinks(switch | against, default=not wanted) is wanted


def test_effort_none_turns_thinking_off():
    assert thinks({"reasoning_effort": "none"}) is False


def test_a_request_outranks_the_servers_kwargs_which_outrank_the_default():
    assert thinks({}, {"thinking": False}) is False
    assert thinks({"reasoning_effort": "low"}, {"thinking": False}) is True


def test_switches_that_disagree_are_both_named():
    with pytest.raises(ValueError, match=r"thinking\.type turns thinking on, and reasoning\.enabled"):
        thinks({"thinking": {"type": "enabled"}, "reasoning": {"enabled": False}})


def test_other_template_arguments_stay():
    assert settle({"preserve_thinking": True}, None, None, True)["preserve_thinking"] is True
