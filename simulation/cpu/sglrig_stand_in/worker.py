"""The routes of SGLang's that the router, the canary and `verify` use."""

import time
from argparse import Namespace
from datetime import UTC, datetime

from aiohttp import web
from prometheus_client import generate_latest

from sglrig_chat import envelope, request_log
from sglrig_stand_in import apis, metrics
from sglrig_stand_in.chat import Json, prompt_for, reply_to
from sglrig_stand_in.scheduler import Scheduler
from sglrig_stand_in.transfer import Transfer

CONTEXT = 65536


class Worker:
    def __init__(self, flags: Namespace) -> None:
        self.flags, self.role = flags, flags.disaggregation_mode
        self.scheduler, self.transfer = Scheduler(flags.max_running_requests), Transfer(flags.host)
        self.app = web.Application()
        self.app.add_routes(web.post(path, self._logged) for path in apis.PATHS)
        self.app.add_routes(
            [
                *(web.get(path, self._info) for path in ("/health", "/server_info", "/model_info")),
                web.get("/v1/models", self._models),
                web.get("/v1/loads", self._loads),
                web.get("/metrics", self._metrics),
            ]
        )

    async def _info(self, _: web.Request) -> web.Response:
        own = {"version": "stand-in", "is_generation": True, "max_req_input_len": CONTEXT}
        return web.json_response(vars(self.flags) | own)

    async def _models(self, _: web.Request) -> web.Response:
        model = {"id": self.flags.served_model_name, "object": "model", "owned_by": "sglang"}
        return web.json_response({"object": "list", "data": [model]})

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), content_type="text/plain")

    async def _loads(self, _: web.Request) -> web.Response:
        queues = {
            "mode": self.role,
            "prefill_inflight_queue_reqs": self.transfer.sending,
            "decode_transfer_queue_reqs": self.transfer.receiving,
        }
        load = {
            "timestamp": self.scheduler.last_step,
            "total_prefill_uncached_tokens": self.scheduler.prefilled,
            "decode_moments": [self.scheduler.decoded],
            "disaggregation": queues if self.role else None,
        }
        return web.json_response({"timestamp": datetime.now(UTC).isoformat(), "loads": [load]})

    async def _logged(self, asked: web.Request) -> web.StreamResponse:
        with request_log.logged(asked.headers.get(request_log.HEADER, ""), asked.path) as answered:
            response = await self._complete(asked)
            answered(response.status)
            return response

    async def _complete(self, asked: web.Request) -> web.StreamResponse:
        api, started = apis.PATHS[asked.path], time.monotonic()
        try:
            request = apis.as_chat(api, envelope.opened(await asked.json()))
            prompt = prompt_for(request)
            if len(prompt) > CONTEXT:
                raise ValueError(f"the prompt is longer than the context length of {CONTEXT}")
        except (ValueError, LookupError, TypeError) as error:
            return web.json_response({"error": {"message": f"the stand-in refuses: {error!r}"}}, status=400)
        prompt = await self._prefilled(request, prompt)
        reply = reply_to(request | ({"max_tokens": 1} if self.role == "prefill" else {}), prompt)
        whole, events = apis.FORMS[api](reply)
        async with self.scheduler.slot():
            metrics.FIRST_TOKEN.observe(time.monotonic() - started)
            steps = 0 if self.role == "prefill" else reply.output_tokens - 1
            if not request.get("stream"):
                await self.scheduler.decode(steps)
                return web.json_response(whole)
            stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await stream.prepare(asked)
            await stream.write(apis.sse(events[0]))
            await self.scheduler.decode(steps)
            await stream.write(b"".join(map(apis.sse, events[1:])) + b"data: [DONE]\n\n" * (api == "chat"))
            return stream

    async def _prefilled(self, request: Json, prompt: str) -> str:
        """Decode answers only from what has arrived."""
        if self.role == "decode":
            return await self.transfer.receive(request)
        await self.scheduler.prefill(len(prompt))
        if self.role == "prefill":
            await self.transfer.send(request, prompt)
        return prompt
