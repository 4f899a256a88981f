import os

import kit
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Test processes run side by side, one a core.

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the endurance tests at their full length")


@pytest.fixture
def pool(tmp_path):
    return kit.write_pool(tmp_path / "pool")


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """One daemon for the tests that change nothing but its counts, as (server, client)."""
    with kit.daemon(kit.write_pool(tmp_path_factory.mktemp("pool")), "--metrics-listen", "127.0.0.1:0") as both:
        yield both
