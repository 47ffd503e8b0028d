import asyncio
import contextlib
import gc
import weakref

import numpy as np

from duetime.config.load import load_settings
from duetime.errors import NotFound
from duetime.metrics.report import Report
from duetime.node.catalog import Catalog
from duetime.node.switchboard import Switchboard


def test_a_request_for_an_unknown_model_is_freed_without_the_collector():
    def handle(board, body):
        with contextlib.suppress(NotFound):
            board.find("absent", None)

    async def outlives_its_request():
        board, body = Switchboard(Catalog(), load_settings([], None).network, Report(), set), np.zeros(1)
        handle(board, body)
        left = weakref.ref(body)
        del body
        return left() is not None

    gc.disable()
    try:
        assert not asyncio.run(outlives_its_request())
    finally:
        gc.enable()
