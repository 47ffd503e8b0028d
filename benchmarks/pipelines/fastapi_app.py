"""The payment check, written plainly with FastAPI, redis-py and ONNX Runtime. It runs in the peer's own
environment, and `rivals.py` starts it.
"""

import json
import os
from collections.abc import Sequence

import numpy as np
import onnxruntime
import redis
import redis.asyncio
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from rules import within_limits

SETTINGS = json.loads(os.environ["BENCHMARK_SETTINGS"])
DEFAULT: dict[str, float] = SETTINGS["default"]
FIELDS = list(DEFAULT)
KEY_PREFIX = SETTINGS["key_prefix"]
POOL = {
    "host": "127.0.0.1",
    "port": SETTINGS["redis_port"],
    "socket_timeout": SETTINGS["timeout_s"],
    "socket_connect_timeout": SETTINGS["timeout_s"],
    "max_connections": 4096,  # by default, a burst of over 100 requests would fail
}

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(SETTINGS["model"], options, providers=["CPUExecutionProvider"])
app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})


class Payment(BaseModel):
    card: str
    amount: float


def decide(payment: Payment, stored: Sequence[bytes | None] | None) -> JSONResponse:
    is_full = stored is not None and None not in stored
    row = np.array([[payment.amount, *(map(float, stored) if is_full else DEFAULT.values())]], np.float32)
    risk = session.run(["probabilities"], {"input": row})[0][:, 1]
    if not within_limits({"amount": row[:, 0], "limit_bal": row[:, 1], "risk": risk})[0]:
        return JSONResponse({"error": "over the limit"}, 422)
    return JSONResponse(
        {"risk": float(risk[0])}, headers=None if is_full else {"Duetime-Quality": "degraded"}
    )


@app.get("/ready")
async def ready() -> None:
    pass


if SETTINGS["is_async"]:
    store = redis.asyncio.Redis(connection_pool=redis.asyncio.ConnectionPool(**POOL))

    @app.post(SETTINGS["route"])
    async def pay(payment: Payment) -> JSONResponse:
        try:
            stored = await store.hmget(KEY_PREFIX + payment.card, FIELDS)
        except redis.RedisError:
            stored = None
        return decide(payment, stored)

else:
    store = redis.Redis(connection_pool=redis.ConnectionPool(**POOL))

    @app.post(SETTINGS["route"])
    def pay(payment: Payment) -> JSONResponse:
        try:
            stored = store.hmget(KEY_PREFIX + payment.card, FIELDS)
        except redis.RedisError:
            stored = None
        return decide(payment, stored)
