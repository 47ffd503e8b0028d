"""The model behind plain FastAPI. It runs in the peer's own environment, and `rivals.py` starts it."""

import json
import os

import lightgbm
import numpy as np
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

SETTINGS = json.loads(os.environ["BENCHMARK_SETTINGS"])

booster = lightgbm.Booster(model_file=SETTINGS["model"])
app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})


class Rows(BaseModel):
    shape: list[int]
    data: list[float]


class Question(BaseModel):
    inputs: list[Rows]


def score(question: Question) -> JSONResponse:
    rows = question.inputs[0]
    risks = booster.predict(np.array(rows.data).reshape(rows.shape))
    return JSONResponse({"outputs": [{"name": "predict", "data": risks.tolist()}]})


async def score_on_the_loop(question: Question) -> JSONResponse:
    return score(question)


app.post(SETTINGS["route"])(score_on_the_loop if SETTINGS["is_async"] else score)


@app.get("/ready")
async def ready() -> None:
    pass
