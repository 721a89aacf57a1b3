"""Runs sessions against a server, in SGLang's runtime: `python replay.py SESSIONS.json TURNS.json`.

bench_serving sends and times each request. Its own replay of turns has no pauses, and drops tool calls.
"""

import asyncio
import json
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from sglang.benchmark import serving

Json = dict[str, Any]


def note_chunk(chunk: Json, output: Any) -> None:
    """Keeps what bench_serving does not: the usage, an error, and the thought apart from the answer."""
    seen = vars(output).setdefault("seen", {"content": "", "reasoning_content": ""})
    seen |= {key: chunk[key] for key in ("usage", "error") if chunk.get(key)}
    for delta in (choice.get("delta") or {} for choice in chunk.get("choices") or ()):
        for key in ("content", "reasoning_content"):
            seen[key] += delta.get(key) or ""
        if delta.get("tool_calls"):  # bench_serving would not count it as the first token
            delta["content"] = "call"


async def run_session(job: Json, shared: Json, session: Json) -> list[Json]:
    messages: list[Json] = [
        {"role": "system", "content": shared["instructions"]},
        {"role": "user", "content": session["task"]},
    ]
    body, turns = {"tools": shared["tools"], "stream_options": {"include_usage": True}}, []
    for number, pause in enumerate(session["pauses"]):
        await asyncio.sleep(pause)
        request = serving.RequestFuncInput(
            messages, job["url"], 0, job["output_tokens"], job["model"], "", None, body
        )
        output = await serving.async_request_openai_chat_completions(request)
        seen = getattr(output, "seen", {})
        if error := output.error or seen.get("error") or ("" if "usage" in seen else "it sent no usage"):
            return [{"error": str(error).strip().splitlines()[-1]}]
        turns.append(
            {
                "first_token": output.ttft or output.latency,
                "seconds": output.latency,
                "chunks": 1 + len(output.itl),
                "prompt_tokens": seen["usage"].get("prompt_tokens"),
                "output_tokens": seen["usage"].get("completion_tokens"),
                "cached_tokens": (seen["usage"].get("prompt_tokens_details") or {}).get("cached_tokens"),
            }
        )
        for result in session["results"][number : number + 1]:
            function = {"name": "read_file", "arguments": json.dumps({"path": f"part_{number}.py"})}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            said = {key: seen[key] for key in ("content", "reasoning_content")}
            messages.append({"role": "assistant", "tool_calls": [call]} | said)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return turns


async def run_rounds(job: Json) -> list[Json]:
    rounds = []
    for number, shared in enumerate(job["rounds"]):
        print(f"round {number} of {len(job['rounds']) - 1}" if number else "warming up", flush=True)
        started = time.perf_counter()
        sessions = await asyncio.gather(*(run_session(job, shared, one) for one in shared["sessions"]))
        rounds.append({"seconds": time.perf_counter() - started, "sessions": sessions})
        if any("error" in turns[0] for turns in sessions):
            break
    return rounds


if __name__ == "__main__":
    serving.set_global_args(Namespace(disable_stream=False, disable_ignore_eos=False))
    serving._record_server_prompt_len = note_chunk  # it is called with each chunk
    Path(sys.argv[2]).write_text(
        json.dumps(asyncio.run(run_rounds(json.loads(Path(sys.argv[1]).read_text()))))
    )
