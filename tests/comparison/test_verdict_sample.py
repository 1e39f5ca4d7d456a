"""A quick sample of benchmarks/verdicts.py."""

import importlib
from pathlib import Path

import pytest

MODELS = ["yolo", "cached-decoder", "gru-with-lengths", "square"]


@pytest.mark.early
def test_a_sample_of_the_benchmark_has_no_false_verdict(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    bench = importlib.import_module("verdict_cases")

    outcomes = [item for name in MODELS for item in bench.outcomes_of(bench.SUBJECTS[name], seed=0, per_kind=1)]
    cases = [item for item in outcomes if isinstance(item, bench.Case)]

    assert sum(case.is_fault and case.verdict == "mismatch" for case in cases) >= 22
    assert sum(not case.is_fault and case.verdict == "match" for case in cases) >= 28
    assert {case.name: case.description for case in cases if case.is_false_match} == {}
    assert {case.name: case.reason for case in cases if case.is_false_mismatch} == {}
