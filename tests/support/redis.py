"""A real `redis-server` on a free loopback port, that a test can freeze, kill and start again."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from duetime.config.pipeline_settings import FeatureSettings, RedisSettings, ValueType
from tests.support.node import need, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RedisServer:
    def __init__(self, folder, port, arguments):
        self.folder, self.port, self.url = folder, port, f"redis://127.0.0.1:{port}"
        self.process = None
        self._arguments, self._clients = arguments, []

    def client(self, **options):
        """It is closed with the server. It does not retry, so a call to a dead server fails at once."""
        options = {"socket_timeout": 30, "retry": Retry(NoBackoff(), 0), **options}
        self._clients.append(redis.Redis("127.0.0.1", self.port, **options))
        return self._clients[-1]

    def start(self):
        """After `kill` it comes back empty, on the same port."""
        command = [need("redis-server"), "redis.conf", "--bind", "127.0.0.1", "--port", str(self.port)]
        log = self.folder / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command + self._arguments,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def is_ready():
            text = log.read_text()
            assert self.process.poll() is None, text
            return "Ready to accept" in text or "Sentinel ID" in text

        wait_for(is_ready)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        for client in self._clients:
            client.close()
        if self.process is not None:
            self.process.kill()
            self.process.wait()


@contextlib.contextmanager
def redis_server(*extra_args, port=None, config='save ""\n'):
    """`config` is the text of its configuration file, which a sentinel needs."""
    with tempfile.TemporaryDirectory() as scratch:
        server = RedisServer(Path(scratch), port or free_port(), list(map(str, extra_args)))
        (server.folder / "redis.conf").write_text(config)
        try:
            server.start()
            yield server
        finally:
            server.kill()


def feature_settings(*urls, fields=("a", "b"), timestamp=None, key_texts=("card:", ""), **store):
    types = dict.fromkeys(fields, ValueType("FP32"))
    return FeatureSettings(RedisSettings(urls, **store), ("card",), key_texts, types, timestamp=timestamp)


def tls_options(folder, port):
    """Flags for a second port that takes TLS, with the files that `certify` has written."""
    files = {"cert": "cert.pem", "key": "key.pem", "ca-cert": "ca.pem"}
    return [
        "--tls-port",
        port,
        *(part for kind, name in files.items() for part in (f"--tls-{kind}-file", folder / name)),
    ]
