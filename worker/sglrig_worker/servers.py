"""Puts the check of each request in front of SGLang's two HTTP servers: its APIs, and prefill's bootstrap."""

from importlib import import_module
from typing import Any

from aiohttp import web
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from sglrig_worker import access, owners


def protect() -> None:
    serve, initialise = Starlette.__call__, web.Application.__init__

    async def checked(app: Any, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            import_module("sglrig_worker.warmup")  # which registers it. Any earlier, it would import SGLang
        else:
            headers, ends = Headers(scope=scope), (scope["client"], scope["server"])
            if why := access.refusal(scope.get("method", ""), scope["path"], headers, *ends):
                await JSONResponse(_error(why), status_code=403)(scope, receive, send)
                return
            owners.enter(headers, app.state)
        await serve(app, scope, receive, send)

    def with_the_check(app: web.Application, **options: Any) -> None:
        initialise(app, **options)
        app.middlewares.insert(0, _checked)

    Starlette.__call__ = checked
    web.Application.__init__ = with_the_check  # type: ignore[method-assign, assignment]


@web.middleware
async def _checked(request: web.Request, handler: Any) -> Any:
    client, server = map(request.get_extra_info, ("peername", "sockname"))
    if not client:
        raise web.HTTPForbidden  # it has hung up, so nothing says who it was
    if why := access.refusal(request.method, request.path, request.headers, client, server):
        return web.json_response(_error(why), status=403)
    return await handler(request)


def _error(message: str) -> dict[str, object]:
    return {"error": {"message": message, "type": "permission_error"}}
