import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from milliface import Detector
from milliface.cli import main
from milliface.media.images import read_image
from tests.pictures import ASTRONAUT

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_code_cache(tmp_path_factory):
    os.environ["MILLIFACE_CACHE_DIR"] = str(tmp_path_factory.mktemp("code"))


@pytest.fixture(scope="session")
def data():
    """Third-party weights and photos, which are not part of the repository. See docs/development.md."""
    if not os.environ.get("MILLIFACE_TEST_DATA"):
        pytest.skip("MILLIFACE_TEST_DATA is not set")
    return Path(os.environ["MILLIFACE_TEST_DATA"])


@pytest.fixture(scope="session")
def astronaut():
    pixels = read_image(ASTRONAUT)
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def detector():
    return Detector(threads=2)


@pytest.fixture
def cli(capsys):
    """Runs a command, and gives its exit status, output and errors."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
