"""Stock `kserve` clients work unchanged.

kserve and `tritonclient.grpc` register the same protobuf names, so this file runs itself in a new process.
"""

import asyncio
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.models import doubler, python_model
from tests.support.node import serving, unavailable

ROWS = np.float32([[1, 2, 3, 4], [np.nan, np.inf, -np.inf, 0]])
SHOUT = """
    import numpy as np

    class Model:
        inputs = {"x": ("BYTES", [-1])}
        outputs = {"y": ("BYTES", [-1])}

        def predict(self, inputs):
            return {"y": np.array([text + b"!" for text in inputs["x"]], object)}
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    if importlib.util.find_spec("kserve") is None:
        unavailable("kserve is not installed")
    repository = tmp_path_factory.mktemp("models")
    for name in ("doubler", "spare"):
        doubler(repository / name / "1/model.onnx")
    python_model(repository / "shout/1/model.py", SHOUT)
    with serving(repository, "--grpc-port", 0) as node:
        yield node


@pytest.mark.parametrize("client", ["over_rest", "over_grpc"])
def test_kserve(node, client):
    address = f"http://{node.address}" if client == "over_rest" else node.grpc_address
    command = [sys.executable, "-m", "tests.node.test_kserve", client, address]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def request(model, shape, datatype, data, **fields):
    from kserve import InferInput, InferRequest

    return InferRequest(model, [InferInput("x", shape, datatype, data)], request_id="a-1", **fields)


async def check_answers(infer):
    """A list travels as JSON or as typed contents, and an array as binary data."""
    urgent = {"parameters": {"priority": 1, "timeout": 10**8}}
    response = await infer(request("doubler", [1, 4], "FP32", [1, 2, 3, 4], **urgent))
    assert (response.model_name, response.id) == ("doubler", "a-1")
    np.testing.assert_array_equal(response.outputs[0].as_numpy(), ROWS[:1] * 2)
    binary = request("doubler", [2, 4], "FP32", None)
    binary.inputs[0].set_data_from_numpy(ROWS)
    np.testing.assert_array_equal((await infer(binary)).outputs[0].as_numpy(), ROWS * 2)
    texts = (await infer(request("shout", [2], "BYTES", ["", "é🙂"]))).outputs[0].as_numpy()
    assert [text.decode() if isinstance(text, bytes) else text for text in texts] == ["!", "é🙂!"]


async def over_rest(url):
    import httpx
    from kserve import InferenceRESTClient, RESTConfig

    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live(url) and await client.is_server_ready(url)
    assert await client.is_model_ready(url, "doubler")
    await check_answers(lambda sent: client.infer(url, sent, sent.model_name))
    with pytest.raises(httpx.HTTPStatusError, match=r"expected shape.*400"):
        await client.infer(url, request("doubler", [1], "FP32", [1]), "doubler")
    await client.close()


async def over_grpc(address):
    import grpc
    from kserve import InferenceGRPCClient
    from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
    from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

    async with InferenceGRPCClient(address) as client, grpc.aio.insecure_channel(address) as channel:
        assert await client.is_server_live() and await client.is_server_ready()
        await check_answers(client.infer)
        with pytest.raises(grpc.RpcError, match=r"(?s)INVALID_ARGUMENT.*expected shape"):
            await client.infer(request("doubler", [1], "FP32", [1]))
        stub = GRPCInferenceServiceStub(channel)
        await stub.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name="spare"))
        assert not await client.is_model_ready("spare")
        await stub.RepositoryModelLoad(messages.RepositoryModelLoadRequest(model_name="spare"))
        assert await client.is_model_ready("spare")


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](sys.argv[2]))
