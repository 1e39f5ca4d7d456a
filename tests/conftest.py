import pytest
from hypothesis import settings

import workbench as wb
from support.graphs import open_text

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def classifier():
    return wb.load("demo:classifier")


@pytest.fixture(scope="session")
def classifier_graph(classifier):
    return wb.export(classifier)


@pytest.fixture
def chain():
    return open_text(
        """(float[N, 4] x) => (float[N, 4] y) <float[4] gain = {1, 2, 3, 4}> {
            [scale] scaled = Mul(gain, x)
            [clip] positive = Relu(scaled)
            [flip] y = Neg(positive)
        }"""
    )
