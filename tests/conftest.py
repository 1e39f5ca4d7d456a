import functools
import gc
import os
import sys

import pytest
from hypothesis import settings

import workbench as wb
from support.graphs import open_text
from support.stand_in_gpu import StandIns

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

THREAD_LIMITS = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS"]


def pytest_configure(config):
    # At the default threshold, a quarter of an export's time goes into collecting garbage.
    gc.set_threshold(50_000)
    if config.getoption("numprocesses"):  # the workers fill the cores, and inherit these
        for name in THREAD_LIMITS:
            os.environ.setdefault(name, "1")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Give the tests that share JupyterLab to one worker, and start with the long ones, so that all end together."""
    for item in items:
        if item.get_closest_marker("browser"):
            item.add_marker(pytest.mark.xdist_group("browser"))
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("browser", "hub", "early")])


@pytest.fixture(autouse=True)
def _seeded_torch():
    if "torch" in sys.modules:  # many tests need none, and it is slow to import
        sys.modules["torch"].manual_seed(0)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def classifier():
    return wb.load("demo:classifier")


@pytest.fixture(scope="session")
def classifier_graph(classifier):
    return wb.export(classifier)


@pytest.fixture(scope="session")
def overflow_graph():
    return wb.export(wb.load("demo:overflow"))


@pytest.fixture(scope="session")
def exported_decoder(tmp_path_factory):
    """A function from an exporter to diffusers' VAE decoder and its graph. Its tests are in the group "decoder"."""
    from support.models import write_pipeline

    write_pipeline(folder := tmp_path_factory.mktemp("pipeline"))
    model = wb.load(folder, subfolder="vae", method="decode")
    return functools.cache(lambda exporter: (model, wb.export(model, dynamic=True, exporter=exporter)))


@pytest.fixture
def chain():
    return open_text(
        """(float[N, 4] x) => (float[N, 4] y) <float[4] gain = {1, 2, 3, 4}> {
            [scale] scaled = Mul(gain, x)
            [clip] positive = Relu(scaled)
            [flip] y = Neg(positive)
        }"""
    )


@pytest.fixture(scope="session")
def stack():
    import torch

    from support.stacks import Stack

    torch.manual_seed(0)
    return wb.load(Stack().eval(), example=torch.randn(1, 3, 6, 6))


@pytest.fixture(scope="session")
def stack_graph(stack):
    return wb.export(stack)


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    return StandIns(tmp_path / "stand-ins", monkeypatch)
