import os

import numpy as np
import pytest

from milliface.fpga import verilating
from milliface.fpga.gateware.camera import VGA


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def verilator(tmp_path_factory):
    """Builds the simulator, once for all of the run's workers."""
    if missing := verilating.missing_tools():
        pytest.skip(f"the whole-system simulation needs {', '.join(missing)}")
    fcntl, own = pytest.importorskip("fcntl"), tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verilating, "cache_directory", lambda: shared)
        with (shared / "simulator.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            verilating.simulator_library(trace=False, raster=VGA)
        yield
