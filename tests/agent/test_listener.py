"""TLS, and the stop that loses no request."""

import asyncio
import shutil
import socket
import ssl

import pytest
import uvloop
from aiohttp import ClientConnectorCertificateError, ClientSession, web

from sglrig.agent.probe.worker import certificate_fault
from sglrig.agent.router.certificate import Certificate
from sglrig.agent.router.listener import Listener
from tests.support.running import certificate


@pytest.fixture
def held():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


async def started(held, name, tls=None, before_answering=None):
    async def answer(_request):
        if before_answering:
            await before_answering()
        return web.Response(text=name)

    app = web.Application()
    app.router.add_get("/", answer)
    listener = Listener(app, tls)
    await listener.start([held])
    return listener


async def get(held, trusted=None):
    url = f"http{'s' * bool(trusted)}://127.0.0.1:{held.getsockname()[1]}/"
    context = ssl.create_default_context(cafile=trusted)
    async with ClientSession() as session, session.get(url, ssl=context) as response:
        return await response.text()


def test_a_renewed_certificate_serves_once_its_key_is_there_too(held, tmp_path):
    old, new, live = (certificate(tmp_path / name) for name in ("old", "new", "live"))

    async def run():
        shutil.copytree(tmp_path / "old", tmp_path / "live", dirs_exist_ok=True)
        listener = await started(held, "hi", Certificate(*live))
        assert [await get(held, old[0]), await get(held)] == ["hi", "hi"]
        shutil.copy(new[0], live[0])
        assert await get(held, old[0]) == "hi"
        shutil.copy(new[1], live[1])
        assert await get(held, new[0]) == "hi"
        with pytest.raises(ClientConnectorCertificateError):
            await get(held, old[0])
        await listener.close()

    uvloop.run(asyncio.wait_for(run(), 60))


def test_preflight_names_what_is_wrong_with_a_certificate(tmp_path):
    (cert, key), (_, other) = certificate(tmp_path / "one"), certificate(tmp_path / "other")
    assert certificate_fault(cert, key) == ""
    assert certificate_fault(cert, other) == f"{other} is not the key of {cert}"
    assert certificate_fault(cert, f"{key}x") == f"{key}x: No such file or directory"
    assert "are not a PEM certificate and its key" in certificate_fault(key, cert)


def test_a_stop_finishes_its_requests_and_leaves_new_ones_for_the_next_start(held):
    arrived, release = asyncio.Event(), asyncio.Event()

    async def slowly():
        arrived.set()
        await release.wait()

    async def run():
        old = await started(held, "old", before_answering=slowly)
        first = asyncio.create_task(get(held))
        await arrived.wait()
        draining = asyncio.create_task(old.drain())
        await asyncio.sleep(0)
        second = asyncio.create_task(get(held))
        assert (await asyncio.wait([draining, second], timeout=1.5))[0] == set()
        release.set()
        await draining
        await old.close()
        new = await started(held, "new")
        assert [await first, await second] == ["old", "new"]
        await new.close()

    uvloop.run(asyncio.wait_for(run(), 60))
