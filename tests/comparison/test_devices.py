"""What a GPU needs of the runners, as far as a CPU can show it."""

import time

import pytest
import torch

import workbench as wb
from support.graphs import noise
from workbench.runners.ort import providers
from workbench.runners.runner import facts_of
from workbench.runners.torch import devices, eager

TABLE, BAD, GOOD = torch.ones(3, 4), torch.tensor([0, 4]), torch.tensor([0, 2])


def flags():
    backends = torch.backends
    return [
        item.fp32_precision
        for item in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul)
    ]


@pytest.mark.parametrize("is_on", [False, True])
def test_tf32_is_set_everywhere_and_a_model_can_still_read_the_old_flags(is_on):
    before = flags(), torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
    with devices.tf32_set(is_on):
        assert flags()[:3] == ["tf32" if is_on else "ieee"] * 3
        assert torch.backends.cudnn.allow_tf32 is torch.backends.cuda.matmul.allow_tf32 is is_on
        with torch.backends.cudnn.flags(enabled=False):
            pass
    assert (flags(), torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()) == before


@pytest.mark.parametrize(
    "use",
    [
        lambda index: torch.nn.functional.embedding(index, TABLE),
        lambda index: torch.nn.functional.embedding_bag(index[None], TABLE),
        lambda index: TABLE.gather(1, index[None]),
        lambda index: TABLE.index_select(-1, index),
        lambda index: TABLE[:, index],
        lambda index: TABLE[torch.tensor([True, True, False]), -index - 1],
        lambda index: TABLE.clone().scatter_(0, index[None], 1.0),
        lambda index: TABLE.clone().index_put_((index,), torch.tensor(1.0)),
        lambda index: TABLE.take(3 * index),
    ],
)
def test_a_bad_index_is_caught_before_the_device_gets_it(use):
    with devices.checked_run(torch.device("cuda")):
        use(GOOD)
        with pytest.raises(IndexError, match=r"index out of range in .*: the size is"):
            use(BAD)


def test_every_run_of_an_exports_check_is_made_for_the_device(monkeypatch):
    """The noise estimate's too. The device is only said to be a GPU."""
    seen = []

    class Model(torch.nn.Linear):
        def forward(self, x):
            if type(x) is torch.Tensor and not torch.compiler.is_compiling():
                seen.append(torch.backends.cudnn.conv.fp32_precision)
            return super().forward(x)

    model = wb.load(Model(4, 4).eval(), example=torch.randn(2, 4))
    wrong = wb.export(model).apply(wb.edits.SetWeight("bias", model.module.bias.detach().numpy() + 0.01))
    monkeypatch.setattr(eager, "checked_run", lambda _: devices.checked_run(torch.device("cuda")))
    seen.clear()
    result = wb.compare(model, wrong)
    assert result.verdict == "mismatch"
    assert len(seen) > len(result.trials)
    assert set(seen) == {"ieee"}


def test_a_bf16_export_is_judged_in_simulation():
    model = wb.load(torch.nn.Linear(8, 8).bfloat16().eval(), example=torch.randn(4, 8).bfloat16())
    result = wb.export(model).comparison
    assert (result.verdict, result.candidate.split()[0]) == ("match", "simulated")


def test_a_provider_that_does_not_start_is_no_mismatch(chain, monkeypatch):
    """A STUB: ONNX Runtime is made to list its TensorRT provider, and to fail as it does without the libraries."""
    real, preloaded = providers.ort.InferenceSession, []

    def start(model, *arguments, **options):
        if "Tensorrt" in str((arguments, options)):
            raise RuntimeError("libnvinfer.so.10: cannot open shared object file")
        return real(model, *arguments, **options)

    monkeypatch.setattr(providers, "available", lambda: ["Tensorrt", "CUDA", "CPU"])
    monkeypatch.setattr(providers.ort, "InferenceSession", start)
    monkeypatch.setattr(providers.ort, "preload_dlls", lambda: preloaded.append(True))
    providers.load_libraries.cache_clear()
    runner = wb.runners.OnnxRuntime(chain, provider="tensorrt")
    with pytest.raises(wb.RunError, match=r"(?s)libnvinfer.so.10.*TensorRT 10, and not 11"):
        wb.compare(chain, runner)
    assert preloaded == [True]
    runners = [runner, *(wb.runners.OnnxRuntime(chain, provider="CUDA", optimize=flag) for flag in (True, False))]
    assert [("TF32" in item.label, "float16" in facts_of(item).dtypes()) for item in runners] == [(True, True)] * 2 + [
        (False, False)
    ]


def test_only_the_models_own_call_is_timed_after_a_warm_up_by_time(monkeypatch):
    """The clock is a counter, which the model advances by 10 ms, and the state guard by a second."""
    now, calls = [0.0], []

    class Model(torch.nn.Module):
        def forward(self, x):
            now[0] += 0.01
            calls.append(float(x.sum()))
            return x.add_(1)

    def guard(module, real=eager.guarded_state):
        now[0] += 1
        return real(module)

    model = wb.load(Model().eval(), example=torch.zeros(2))
    monkeypatch.setattr(eager, "guarded_state", guard)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    for warmup, least in ((1, 20), (0, 0)):
        calls.clear()
        (timing,) = wb.latency(model, inputs={"x": noise(2)}, runs=5, warmup=warmup).timings
        assert timing.high_ms == pytest.approx(10)
        assert least + 5 < len(calls) < least + 12
        assert len(set(calls)) == 1


def test_a_median_of_zero_divides_nothing(chain, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)
    assert "median ms" in repr(wb.latency(chain, chain, warmup=0))
