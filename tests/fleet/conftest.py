import shutil

import pytest

from edged_bench.fleet.valkey import valkey


@pytest.fixture(scope="session")
def start_store():
    if not (shutil.which("valkey-server") or shutil.which("redis-server")):
        pytest.skip("needs valkey-server")
    return valkey


@pytest.fixture
def store(start_store):
    with start_store() as started:
        yield started
