import asyncio
import contextlib
import threading

import pytest
import uvloop

import duetime
from tests.client.scripted import scripted


class Awaited:
    """An AsyncClient that is called like a Client. Its loop keeps running between calls."""

    def __init__(self, client, loop):
        self._client, self._loop = client, loop

    def __getattr__(self, name):
        def call(*arguments, **options):
            coroutine = getattr(self._client, name)(*arguments, **options)
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

        return call


@pytest.fixture(params=["blocking", "asyncio", "uvloop"])
def connect(request):
    with contextlib.ExitStack() as stack:
        if request.param != "blocking":
            loop = (asyncio if request.param == "asyncio" else uvloop).new_event_loop()
            thread = threading.Thread(target=loop.run_forever)
            thread.start()
            stack.callback(loop.close)
            stack.callback(thread.join)
            stack.callback(loop.call_soon_threadsafe, loop.stop)

        def make(*arguments, **options):
            if request.param == "blocking":
                return stack.enter_context(duetime.Client(*arguments, **options))
            client = Awaited(duetime.AsyncClient(*arguments, **options), loop)
            return stack.enter_context(contextlib.closing(client))

        yield make


@pytest.fixture
def server():
    with scripted() as running:
        yield running
