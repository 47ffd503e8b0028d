from dataclasses import asdict

import pytest

from duetime.config.keys import UPSTREAM_KEYS
from duetime.config.load import load_settings
from duetime.config.upstreams import MAX_UPSTREAMS
from duetime.errors import SetupError

ONE = '[[upstreams]]\nurl = "http://127.0.0.1:1"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        (tmp_path / "duetime.toml").write_text(text)
        return load_settings([], tmp_path / "duetime.toml", **flags)

    return load


def test_every_upstream_key_sets_its_field(load, tmp_path):
    (tmp_path / "key").write_text("# the centre\nsecret\nolder\n")
    keys = {
        "url": ('"https://localhost:1/ml"', "url", "https://localhost:1/ml"),
        "role": ('"Peer"', "role", "peer"),
        "name": ('"till 2"', "name", "till 2"),
        "key_file": ('"key"', "key", "secret"),
        "ca": ('"ca.pem"', "ca", tmp_path / "ca.pem"),
        "price": ("2", "price", 2.0),
        "models": ('["a", "b"]', "models", ("a", "b")),
        "warm_connections": ("1", "warm_connections", 1),
        "max_connections": ("9", "max_connections", 9),
        "patient_timeout": ('"2m"', "patient_timeout_ns", 120 * 10**9),
    }
    assert {*keys, "key_env"} == UPSTREAM_KEYS.keys()
    table = "".join(f"{key} = {text}\n" for key, (text, _, _) in keys.items())
    (upstream,) = load(f"[[upstreams]]\n{table}").network.upstreams
    assert asdict(upstream) == {field: value for _, field, value in keys.values()} | {"key_variable": None}
    assert "secret" not in repr(upstream)


def test_an_upstreams_own_key_beats_the_common_one(load, tmp_path, monkeypatch):
    monkeypatch.setenv("DUETIME_UPSTREAM_KEY", "common")
    monkeypatch.setenv("CENTRE_KEY", "own")
    (tmp_path / "key").write_text("filed")
    text = f'{ONE}name = "a"\nkey_env = "CENTRE_KEY"\n{ONE}name = "b"\nkey_file = "key"\n{ONE}'
    assert [each.key for each in load(text).network.upstreams] == ["own", "filed", "common"]


def test_flags_add_to_the_files_upstreams(load):
    upstreams = load(ONE, upstream=["HTTPS://localhost:2/"], peer=["localhost:3"]).network.upstreams
    assert [(each.name, each.role) for each in upstreams] == [
        ("127.0.0.1:1", "central"),
        ("localhost:2", "central"),
        ("localhost:3", "peer"),
    ]


def test_a_sockets_path_is_relative_to_the_file(load, tmp_path):
    urls = ["unix:near.sock", "unix:///run/far.sock", "unix:8000"]
    upstreams = load("".join(f'[[upstreams]]\nurl = "{url}"\n' for url in urls)).network.upstreams
    assert [each.url for each in upstreams] == [f"unix:{tmp_path}/near.sock", "unix:/run/far.sock", urls[2]]
    assert [each.name for each in upstreams] == urls


def test_a_table_with_no_path_is_for_a_model_of_the_upstreams(load):
    settings = load(f'[defaults]\ndeadline = "1s"\n[models.m]\nfallback = "s"\ndefault = {{ y = 1 }}\n{ONE}')
    policy = settings.network.remote["m"]
    assert (policy.settings.budget_ns, policy.traffic.fallback, policy.traffic.default) == (
        10**9,
        "s",
        {"y": 1},
    )
    assert settings.sources == []


@pytest.mark.parametrize("says_yes", range(3))
def test_local_only_in_one_layer_beats_false_in_the_others(load, says_yes):
    defaults, table, folder = (layer == says_yes for layer in range(3))
    text = f'defaults.local_only = {defaults}\nmodels.m = {{ path = "m", local_only = {table} }}'
    (source,) = load(text.lower()).sources
    assert source.layered({}, {"local_only": folder}).traffic.local_only


def test_the_number_of_upstreams_is_limited(load):
    urls = [f"127.0.0.1:{port + 1}" for port in range(MAX_UPSTREAMS + 1)]
    assert len(load("", peer=urls[1:]).network.upstreams) == MAX_UPSTREAMS
    with pytest.raises(SetupError, match="put a gateway in front"):
        load("", peer=urls)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[upstreams]\nurl = "localhost:1"', "with two brackets"),
        ('[[upstream]]\nurl = "localhost:1"', "did you mean 'upstreams'?"),
        ('upstreams = ["localhost:1"]', "number 1 must be a table"),
        (f'{ONE}[[upstreams]]\nrole = "peer"', "number 2 needs a url"),
        (f'{ONE}role = "cloud"', 'expected "central" or "peer"'),
        (f'{ONE}key = "secret"', "give key_file or key_env"),
        (f'{ONE}price = "$2"', "expected a number of 0 or more"),
        (f"{ONE}price = nan", "expected a number of 0 or more"),
        (f"{ONE}models = []", "expected a list of names"),
        (f"{ONE}patient_timeout = 60", "expected a duration with a unit"),
        (f"{ONE}local_only = true", "it belongs under [defaults] or [models.NAME]"),
        (f'{ONE}key_env = "secret"', "that key_env names is not set"),
        (f'{ONE}key_env = "HOME"\nkey_file = "key"', "not both"),
        (f'{ONE}key_file = "absent"', "cannot read"),
        (ONE + ONE, "'127.0.0.1:1' is given twice"),
        ('[[upstreams]]\nurl = "https://me:secret@localhost"', "takes no user, password or query"),
        (f"[models.m]\nlocal_only = true\n{ONE}", "is local_only, so it needs a path"),
        (f'[models.m]\npath = "m"\nlocal_only = "yes"\n{ONE}', "expected true or false"),
        (f"[models.m]\ndefault = 0.5\n{ONE}", "expected a table of outputs"),
        (f'[defaults]\nfallback = "small"\n{ONE}', "it belongs under [models.NAME]"),
    ],
)
def test_a_mistake_is_one_line_that_repeats_no_secret(load, text, message):
    with pytest.raises(SetupError) as raised:
        load(text)
    (line,) = str(raised.value).splitlines()
    assert message in line and "secret" not in line.rpartition("duetime.toml")[2]
