"""What people type and save: settings, labels and cards."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import REPO, write_model

from edged.card import read_card
from edged.config import Settings, load_settings
from edged.errors import InvalidInputError, ModelError
from edged.labels import LabelSet


def test_defaults_are_loopback_adaptive_and_state_beside_the_pool():
    settings = load_settings(["models/pool/"])
    assert (settings.listen, settings.policy, settings.ensemble_size) == ("127.0.0.1:50051", "adaptive", 3)
    assert settings.state_folder == Path("models/pool.state").absolute()


def test_the_reference_lists_every_setting():
    listed = re.findall(r"^\| `--([a-z-]+)`", (REPO / "docs/reference.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert {name.replace("-", "_") for name in listed} == set(Settings.model_fields) - {"pool"}


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "edged.toml").write_text('policy = "ade"\nensemble_size = 2\nmemory_budget = "300MB"\npool = "pool"')
    monkeypatch.setenv("EDGED_POLICY", "ucb1")
    monkeypatch.setenv("EDGED_ENSEMBLE_SIZE", "4")
    monkeypatch.setenv("EDGED_TARGET", "for the clients")
    settings = load_settings(["--config", str(tmp_path / "edged.toml"), "--policy", "all"])
    assert (settings.policy, settings.ensemble_size, settings.memory_budget) == ("all", 4, 300_000_000)
    assert settings.pool == tmp_path / "pool"


def test_a_file_from_notepad_with_the_flags_own_spelling_works(tmp_path):
    (tmp_path / "edged.toml").write_bytes('\ufeff# Café\r\nmemory-budget = "1.5 gb"\r\nPolicy = "ade"\r\n'.encode())
    settings = load_settings(["pool", "--config", str(tmp_path / "edged.toml")])
    assert (settings.memory_budget, settings.policy) == (1_500_000_000, "ade")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('polcy = "ade"', "no setting 'polcy'"),
        ("policy = ade", "line 1"),
        ('policy = "best"', "'adaptive'"),
        ('policy = "ade"\nPolicy = "all"', "twice"),
        ('listen = "50051"', "HOST:PORT"),
        ('memory_budget = "lots"', "memory_budget"),
        ('memory_budget = "1,5GB"', "memory_budget"),
        ('listen = "0.0.0.0:50051"', "--insecure"),
        ('listen = "[::]:50051"\napi_keys = "keys.toml"', "--insecure"),
        ('listen = "0.0.0.0:50051"\ntls_cert = "a"\ntls_key = "b"', "--insecure"),
        ('metrics_listen = "0.0.0.0:9000"', "--insecure"),
        ('tls_cert = "a"', "go together"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    (tmp_path / "edged.toml").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        load_settings(["pool", "--config", str(tmp_path / "edged.toml")])


@pytest.mark.parametrize("flags", ["--insecure", "--tls-cert a --tls-key b --api-keys c"])
def test_listening_beyond_loopback_takes_protection_or_a_flag(flags):
    assert load_settings(["pool", "--listen", "0.0.0.0:1", *flags.split()]).listen == "0.0.0.0:1"


LABELS = LabelSet(["ice_hockey", "café", "crane", "crane", "Cardigan", "cardigan", "tench, Tinca tinca"])


@pytest.mark.parametrize(
    ("typed", "index"),
    [("Ice Hockey", 0), (" ice\xa0hockey\n", 0), ("CAFE\u0301", 1), ("Cardigan", 4), ("cardigan", 5)],
)
def test_a_label_is_found_as_people_type_it(typed, index):
    assert LABELS.index(typed) == index


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("crane", r"ambiguous.*\[2, 3\]"), ("CARDIGAN", "ambiguous"), ("tench", "did you mean"), ("", "not")],
)
def test_an_unclear_label_is_refused(typed, cause):
    with pytest.raises(InvalidInputError, match=cause):
        LABELS.index(typed)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    pool = tmp_path_factory.mktemp("cards")
    return pool / "model", write_model(pool, "model").model_dump_json()


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner), max_leaves=5
)


def read_or_refuse(folder, data):
    (folder / "card.json").write_bytes(data)
    try:
        assert len(read_card(folder).id) == 12
    except ModelError as error:
        assert "card.json" in str(error)


@given(st.data())
def test_a_card_with_any_value_anywhere_is_read_or_refused(model, data):
    fields = parent = json.loads(model[1])
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (isinstance(parent[key], dict | list) and data.draw(st.booleans())):
            break
        parent = parent[key]
    parent[key] = data.draw(JSON)
    read_or_refuse(model[0], json.dumps(fields).encode())


@given(st.integers(0, 500), st.binary(max_size=9) | st.just(b"[" * 100_000), st.integers(0, 9))
def test_a_card_with_any_damage_is_read_or_refused(model, at, junk, lost):
    read_or_refuse(model[0], model[1][:at].encode() + junk + model[1][at + lost :].encode())


def test_a_card_cannot_name_a_file_outside_its_folder(model):
    folder, text = model
    (folder / "card.json").write_text(text.replace('"name":"', '"name":"../'))
    with pytest.raises(ModelError, match=r"graph\.name"):
        read_card(folder)
