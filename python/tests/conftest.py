import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, settings

import tensorwire.distributed as dist
from s3 import bucket, s3_server  # noqa: F401
from support import require

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def torch():
    return require("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.twr"


@pytest.fixture
def link():
    """Two connected sockets. Their time-outs keep a faulty test from hanging."""
    near, far = socket.socketpair()
    with near, far:
        near.settimeout(30)
        far.settimeout(30)
        yield near, far


@pytest.fixture
def ranks(tmp_path):
    """Runs a function on each rank of a job, with threads for ranks."""

    def run(size, function):
        def rank_main(rank):
            with dist.join(rank, size, folder=tmp_path / "meet", join_timeout=30) as job:
                return function(job)

        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(rank_main, range(size)))

    return run
