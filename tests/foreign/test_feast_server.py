"""Real Feast as a feature store. `with_feast.py` runs where there is no network but loopback."""

from tests.foreign import test_servers
from tests.foreign.feast_server import FEAST


def test_real_feast_is_a_feature_store(tmp_path):
    test_servers.test_a_real_server_is_an_upstream("feast", FEAST, tmp_path)
