import os

# Tests run side by side, and thread pools that spin would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import hypothesis
import pytest
from matplotlib.figure import Figure

import scouting_sr as sr
from support.files import as_data, read, write

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def render():
    """Rendering is most of a short run, so figures are only built. `jet_run` does render them."""
    with pytest.MonkeyPatch.context() as patch:
        original = Figure.savefig
        patch.setattr(Figure, "savefig", lambda *_, **__: None)
        yield original


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("session")


@pytest.fixture(scope="session")
def toy(home):
    """Simulated jets and electrons."""
    return sr.simulate(["jet", "electron"], home / "toy.root", events=3000, seed=1)


@pytest.fixture(scope="session")
def data(home, toy):
    """The same events, with run numbers that make them data."""
    return write(home / "data.root", as_data(read(toy)))


@pytest.fixture
def events(data):
    """The branches of the first 400 events, to change at will."""
    return read(data, 400)


@pytest.fixture(scope="session")
def jet_run(home, data, render):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", render)
        return sr.run("jet", data, out=home / "jet", epochs=12, device="cpu").folder


@pytest.fixture(scope="session")
def electron_run(home, data):
    return sr.run("electron", data, out=home / "electron", epochs=12, device="cpu").folder
