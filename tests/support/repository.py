"""Versions of a model that can be told apart by their answers, and callers that never stop."""

import contextlib
import http.client
import json
import threading
from collections import Counter

from tests.support.models import onnx_model
from tests.support.node import tensor

X = tensor("x", [[1, 1, 1, 1]])


def scaler(path, factor):
    body = f"k = Constant<value = float {{{factor}}}>() y = Mul(x, k)"
    return onnx_model(path, f"g (float[N, 4] x) => (float[N, 4] y) {{ {body} }}")


def factor_of(node, model, **options):
    """What the model multiplies by now, or None if it gives no answer."""
    reply = node.infer(model, X, **options)
    return reply.output("y")[0, 0] if reply.status == 200 else None


class Caller:
    """One kept-alive connection, and so one worker."""

    def __init__(self, node, timeout_s=60):
        self.connection = http.client.HTTPConnection("127.0.0.1", node.port, timeout=timeout_s)

    def call(self, method, path, body=None, headers=None):
        self.connection.request(method, path, body, headers or {})
        response = self.connection.getresponse()
        return response.status, json.loads(response.read())

    def infer(self, model, inputs=X, headers=None):
        """(version, first value) of an answer, or else the status."""
        status, body = self.call(
            "POST", f"/v2/models/{model}/infer", json.dumps({"inputs": [inputs]}), headers
        )
        return (body["model_version"], body["outputs"][0]["data"][0]) if status == 200 else status

    def close(self):
        self.connection.close()


@contextlib.contextmanager
def steady_traffic(node, model, callers=2):
    """Counts what `Caller.infer` gives, or the exception, until the `with` ends."""
    seen, lock, stop = Counter(), threading.Lock(), threading.Event()

    def call():
        with contextlib.closing(Caller(node)) as caller:
            while not stop.wait(0.001):
                try:
                    result = caller.infer(model)
                except Exception as error:
                    result = repr(error)
                with lock:
                    seen[result] += 1

    threads = [threading.Thread(target=call) for _ in range(callers)]
    for thread in threads:
        thread.start()
    try:
        yield seen
    finally:
        stop.set()
        for thread in threads:
            thread.join()
