"""Runs a test on each backend and device that it asks for, through fixtures of those names."""

import os

import pytest
from hypothesis import HealthCheck, settings

from dualfit.trainer import BUILT_IN, trainer_class
from helpers import need

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.pop("DUALFIT_BACKEND", None)
os.environ.pop("DUALFIT_FAST", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", choices=BUILT_IN, help="test only this backend")
    parser.addoption("--device", action="append", choices=("cpu", "gpu"), help="only this device")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*modules): skips without them, but fails in CI")


def pytest_generate_tests(metafunc):
    for name, choices in (("backend", BUILT_IN), ("device", ("cpu", "gpu"))):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, metafunc.config.getoption(name) or choices, indirect=True)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for module in marker.args:
            need(item.config, module)


@pytest.fixture
def backend(request):
    need(request.config, request.param)
    return request.param


@pytest.fixture
def device(request, backend):
    if request.param == "gpu" and "gpu:0" not in trainer_class(backend).devices():
        pytest.skip(f"{backend} finds no GPU")
    return request.param


@pytest.fixture
def on(backend, device):
    """Sequential's arguments for a seeded float64 model on each backend and device."""
    return {"backend": backend, "device": device, "dtype": "float64", "seed": 0}


@pytest.fixture(autouse=True, scope="session")
def with_a_cache_of_its_own(tmp_path_factory):
    os.environ["DUALFIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
