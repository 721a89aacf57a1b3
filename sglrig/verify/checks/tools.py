"""Checks of tool calls, from one call to an agent's loop."""

from dataclasses import replace

from sglrig.agent.canary.questions import ASK_WEATHER, WEATHER
from sglrig.verify.checks.base import OFF, Attempt, Check, Fault, Miss, Skip, Symptom, user
from sglrig.verify.checks.calls import BASH, BOOK, READ, WRITE, assistant_turn, called, offer, require_paris
from sglrig.verify.key import excerpt
from sglrig.verify.replies import Call, Reply

TOOL_CALL = "tool call"
# It starts with spaces, because a parser that strips its arguments loses those.
_FILE = (
    "    def greet(name):\n"
    "        if name:\n"
    '            return f"Grüße, {name} — 你好 🙂"\n'
    "\n"
    '\tpath = r"C:\\new"\n'
)
# Unless it is told of the tab, a sound model may tidy it into spaces.
_ASK_WRITE = (
    "Write this text to the file `part.txt`, exactly, with all its leading spaces. "
    f"Its last line begins with one tab, and no spaces.\n```\n{_FILE}```"
)
_MOST_TURNS = 5


async def tool_call(attempt: Attempt) -> str | None:
    """Checks one tool call.

    A sound model may choose words. Then the tools must be in its prompt, and a forced call must work.
    """
    tools = offer(WEATHER)
    reply = await attempt.ask(ASK_WEATHER, tools=tools)
    declined = not reply.calls and reply.finish == "stop"
    if declined:
        if reply.prompt_tokens and reply.prompt_tokens <= await replace(attempt).prompt_tokens(ASK_WEATHER):
            raise Fault(Symptom.DROPPED, "the prompt is no longer with tools than without")
        reply = await attempt.ask(ASK_WEATHER, tools=tools, tool_choice="required")
    require_paris(called(reply, WEATHER))
    return "only with tool_choice required" if declined else None


async def thinks_before_a_call(attempt: Attempt) -> None:
    if not (await attempt.ask(ASK_WEATHER, tools=offer(WEATHER))).reasoning.strip():
        raise Miss(Symptom.DROPPED, "with tools, the reply has no reasoning")


async def right_tool(attempt: Attempt) -> None:
    reply = await attempt.ask("Run the shell command `uname -r`.", tools=offer(READ, WEATHER, BASH, WRITE))
    if "uname -r" not in (command := called(reply, BASH, READ, WEATHER, WRITE)[0]["command"]):
        raise Miss(Symptom.BAD_CALL, f"the command is {excerpt(command)}")


async def typed_arguments(attempt: Attempt) -> None:
    request = "Book the large room for 12 guests, with catering. The hosts are Ada and Grace."
    booked = called(await attempt.ask(request, tools=offer(BOOK)), BOOK)[0]
    if (booked["size"], booked["guests"], booked["catering"], len(booked["hosts"])) != ("large", 12, True, 2):
        raise Miss(Symptom.BAD_CALL, f"the arguments are {excerpt(booked)}")


async def parallel_calls(attempt: Attempt) -> None:
    request = "Look up the weather in Paris and in Tokyo. Make both calls now, in one turn."
    cities = [
        call["city"].lower() for call in called(await attempt.ask(request, tools=offer(WEATHER)), WEATHER)
    ]
    if len(cities) < 2 or not all(wanted in " ".join(cities) for wanted in ("paris", "tokyo")):
        raise Miss(Symptom.WRONG_CHOICE, f"the reply calls for {excerpt(', '.join(cities))}")


async def choice_required(attempt: Attempt) -> None:
    """Checks that `required` forces a call. Left alone, a model would answer this in words."""
    reply = await attempt.ask("Say hello to Paris.", tools=offer(WEATHER), tool_choice="required")
    if not reply.calls:
        raise Miss(Symptom.DROPPED, "the reply has no tool call")
    called(reply, WEATHER)


async def choice_named(attempt: Attempt) -> None:
    choice = {"type": "function", "function": {"name": BASH["name"]}}
    reply = await attempt.ask(ASK_WEATHER, tools=offer(WEATHER, BASH), tool_choice=choice)
    if {call.name for call in reply.calls} != {BASH["name"]}:
        raise Miss(Symptom.DROPPED, "the reply does not call the named tool alone")
    called(reply, BASH, finishes=("tool_calls", "stop"))  # OpenAI itself says stop here


async def choice_none(attempt: Attempt) -> None:
    if (await attempt.ask(ASK_WEATHER, tools=offer(WEATHER), tool_choice="none")).calls:
        raise Fault(Symptom.DROPPED, "the reply has a tool call")


async def file_intact(attempt: Attempt) -> None:
    """Checks a copy. Thinking is off, because a small model may ponder the tab for over a thousand tokens."""
    written = called(await attempt.ask(_ASK_WRITE, tools=offer(WRITE), **OFF), WRITE)[0]["content"]
    if written.strip("\n") != _FILE.strip("\n"):
        raise Miss(Symptom.BAD_CALL, f"the file became {excerpt(written)}")


async def cut_call(attempt: Attempt) -> None:
    """Checks that a call which was cut short ends with `length`.

    An agent would run a call that was cut short, if it looked whole.
    """
    fields = {"tools": offer(WRITE), "temperature": 0} | OFF
    whole = await attempt.ask(_ASK_WRITE, **fields)
    called(whole, WRITE)
    if not whole.output_tokens:
        raise Skip("the server reports no output token count")
    limit = max(1, min(whole.output_tokens, attempt.max_tokens) * 2 // 3)
    cut = await attempt.chat(_ASK_WRITE, max_tokens=limit, **fields)
    if cut.finish != "length":
        raise Miss(
            Symptom.WRONG_FINISH, f"a call cut at {limit} tokens has finish_reason {excerpt(cut.finish)}"
        )


async def agent_loop(attempt: Attempt) -> None:
    """Checks two calls in a row.

    The second file's name is in the first, so the calls cannot be made at once.
    """
    code, second = attempt.code(), f"notes/{attempt.code()}.txt"
    files = {
        "notes/start.txt": f"The launch code has moved. Read the file `{second}`.",
        second: f"The launch code is {code}.",
    }
    history = [user("Read the file `notes/start.txt`, and tell me the launch code.")]
    for _ in range(_MOST_TURNS):
        reply = await attempt.ask(history, tools=offer(READ))
        if not reply.calls:
            break
        history.append(assistant_turn(reply))
        for call, arguments in zip(reply.calls, called(reply, READ), strict=True):
            text = files.get(arguments["path"].removeprefix("./"), "There is no such file.")
            history.append({"role": "tool", "tool_call_id": call.id, "content": text})
    if code not in reply.content:
        raise Miss(Symptom.WRONG_CHOICE, "the last answer lacks what the tools returned")


async def reasoning_sent_back(attempt: Attempt) -> None:
    counts = []
    for thought in ("Paris.", "The user asks about Paris, so I will call the weather tool for that city."):
        turn = assistant_turn(Reply(thought, calls=[Call(WEATHER["name"], '{"city": "Paris"}', "call_1")]))
        history = [user(ASK_WEATHER), turn, {"role": "tool", "tool_call_id": "call_1", "content": "Rain."}]
        counts.append(await attempt.prompt_tokens(history, tools=offer(WEATHER)))
    if counts[0] >= counts[1]:
        raise Fault(Symptom.DROPPED, "an earlier turn's reasoning does not reach the prompt")


CHECKS = [
    Check(TOOL_CALL, tool_call, ("calls_tools",), gate=True),
    Check(
        "thinking with tools",
        thinks_before_a_call,
        ("calls_tools", "thinks"),
        "thinking by default",
        gate=True,
    ),
    *(
        Check(name, run, ("calls_tools",), after=TOOL_CALL, sampled=sampled)
        for name, run, sampled in (
            ("the right tool", right_tool, True),
            ("typed arguments", typed_arguments, True),
            ("parallel calls", parallel_calls, True),
            ("tool_choice required", choice_required, False),
            ("tool_choice named", choice_named, False),
            ("tool_choice none", choice_none, False),
            ("a file, intact", file_intact, True),
            ("a call that is cut short", cut_call, False),
        )
    ),
    Check("agent loop", agent_loop, ("calls_tools", "keeps_calls"), after=TOOL_CALL, sampled=True),
    Check(
        "reasoning sent back",
        reasoning_sent_back,
        ("calls_tools", "thinks", "keeps_reasoning"),
        "thinking by default",
    ),
]
