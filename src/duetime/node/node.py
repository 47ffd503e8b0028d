"""Starts a node, loads its models, and drains it when told to stop."""

import asyncio
import gc
import logging
import signal
import socket
import threading
import time
from concurrent.futures import Future

import uvloop

from duetime.config.settings import NodeSettings, ServerSettings
from duetime.errors import SetupError
from duetime.node.banner import Banner, too_slow
from duetime.node.catalog import Catalog
from duetime.node.routes import Routes
from duetime.runtimes.cores import available_cores
from duetime.runtimes.sources import FoundModel, find_models
from duetime.serving.dispatcher import Dispatcher
from duetime.serving.loading import LoadedModel, load_model
from duetime.serving.model import ServedModel
from duetime.transport.arrivals import Arrivals
from duetime.transport.server import HttpServer, listen

log = logging.getLogger(__name__)


def serve(settings: NodeSettings) -> None:
    """Serve until SIGTERM or SIGINT."""
    models = find_models(settings.sources)
    listener = listen(settings.server.host, settings.server.port)

    async def run() -> None:
        await Node(settings.server, models, listener).run()

    uvloop.run(run())


class Node:
    def __init__(self, settings: ServerSettings, models: list[FoundModel], listener: socket.socket) -> None:
        self._settings = settings
        self._found = models
        self._listener = listener
        self._served: list[ServedModel] = []
        arrivals = Arrivals(asyncio.get_running_loop().call_soon)
        cores = available_cores()
        self._cpu = Dispatcher(
            min(settings.threads or cores, cores), arrivals, shares_core_with_loop=cores == 1
        )
        self._gpu = Dispatcher(1, arrivals)
        self._catalog = Catalog(model.name for model in models)
        self._routes = Routes(self._catalog, settings)
        self._server = HttpServer(settings, self._routes.handle, arrivals)
        self._banner = Banner(*listener.getsockname()[:2])

    async def run(self) -> None:
        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        await self._server.start(self._listener)
        loading, stop = asyncio.create_task(self._load_all()), asyncio.create_task(signals.get())
        try:
            await asyncio.wait([loading, stop], return_when=asyncio.FIRST_COMPLETED)
            if not loading.cancel():
                loading.result()
            await stop
            await self._drain(signals)
        finally:
            self._server.close()
            self._banner.close()
            for model in self._served:
                model.close()

    async def _load_all(self) -> None:
        """One at a time, so that no load disturbs another's timings. A model serves as soon as it is warm."""
        share = max(self._cpu.cores // max(len(self._found), 1), 1)
        for found in self._found:
            try:
                loaded = await _load_in_thread(found, min(found.settings.threads or share, self._cpu.cores))
            except SetupError as error:
                if found.required or (found is self._found[-1] and not self._served):
                    raise
                log.error("model %r is not served: %s", found.name, error)
                self._catalog.give_up(found.name, str(error))
                continue
            model = ServedModel(loaded, self._gpu if loaded.runtime.on_gpu else self._cpu)
            self._served.append(model)
            print(self._banner.describe(loaded), end="\n\n", flush=True)
            if warning := too_slow(loaded):
                log.warning("%s", warning)
            self._catalog.add(model)
        # A full collection of all that the libraries made would stall requests for tens of milliseconds.
        gc.freeze()
        gc.set_threshold(50_000)
        print(f"Duetime is ready on {self._banner.listening_on}", flush=True)

    async def _drain(self, signals: asyncio.Queue[None]) -> None:
        log.info("draining; signal again to stop at once")
        self._routes.drain(time.monotonic_ns())
        drained, again = asyncio.create_task(self._server.drain()), asyncio.create_task(signals.get())
        timeout_s = self._settings.drain_timeout_ns / 1e9
        await asyncio.wait([drained, again], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        if not drained.done():
            log.warning("stopping with requests unanswered")


async def _load_in_thread(found: FoundModel, threads: int) -> LoadedModel:
    """Unlike asyncio's own threads, this one does not keep a stopping node waiting for a slow load."""
    future: Future[LoadedModel] = Future()
    future.set_running_or_notify_cancel()

    def load() -> None:
        try:
            future.set_result(load_model(found, threads))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=load, name=f"load {found.name}", daemon=True).start()
    return await asyncio.wrap_future(future)
