import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from support.graphs import BRANCHES, noise, open_text
from workbench.sampling.choosing import generated_batches

SAMPLE = Path(__file__).parents[1] / "samples" / "outputs-1.npz"
SAMPLED = "(float[N,3] x) => (float[N,3] y, int64[N,1] best) { [bend] a = Tanh(x) y = Neg(a) best = ArgMax<axis=1>(y) }"


def test_a_missing_provider_is_an_error(chain):
    with pytest.raises(wb.RunError, match="MIGraphX"):
        wb.compare(chain, wb.runners.OnnxRuntime(chain, provider="MIGraphX"))


def test_a_provider_that_takes_no_node_is_an_error(chain):
    with pytest.raises(wb.RunError, match="Azure"):
        wb.compare(chain, wb.runners.OnnxRuntime(chain, provider="azure"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_missing_device_is_an_error(classifier):
    with pytest.raises(wb.WorkbenchError, match=r"(?i)cuda"):
        wb.compare(classifier, wb.runners.PyTorch(classifier, device="cuda"))


def test_autocast_is_named_and_widens_the_tolerance(classifier):
    result = wb.compare(classifier, wb.runners.PyTorch(classifier, autocast="bfloat16"))
    assert (result.verdict, result.outputs[0].tolerance) == ("match", 1e-1)
    assert result.outputs[0].max_error > 1e-5
    assert "autocast" in result.candidate


def test_torchscript_runs_against_the_graph(classifier, classifier_graph):
    file = wb.export_torchscript(classifier, "model.pt")
    scripted = wb.load("model.pt", example="1x3x32x32", trust=True)
    assert "TorchScript" in wb.compare(scripted, scripted).reference
    assert wb.compare(file, classifier_graph).verdict == "match"
    assert wb.compare(classifier, file).verdict == "match"


def test_saved_outputs_bring_their_inputs_to_either_side():
    graph, wrong = open_text(SAMPLED), open_text(SAMPLED.replace("Tanh", "Sin"))
    path = wb.save_outputs(graph, "run.npz", inputs=[{"x": noise(5, 3)}, {"x": noise(2, 3)}])
    for pair in ((path, graph), (graph, path), (path, path)):
        result = wb.compare(*pair)
        assert (result.verdict, len(result.trials)) == ("match", 2)
    assert wb.compare(wrong, path).verdict == "mismatch"
    assert "saved in run.npz" in wb.compare(graph, path).candidate
    assert wb.compare(graph, path, inputs={"x": noise(1, 3)}).verdict == "inconclusive"


def test_version_1_of_saved_outputs_opens():
    assert wb.compare(SAMPLE, open_text(SAMPLED)).verdict == "match"
    assert wb.compare(SAMPLE, open_text(SAMPLED.replace("Tanh", "Sin")), layers=True).first_divergence.node == "bend"


def test_files_that_hold_no_outputs_are_explained(chain):
    np.savez("plain.npz", x=noise(2))
    Path("short.npz").write_bytes(SAMPLE.read_bytes()[:200])
    with zipfile.ZipFile("later.npz", "w") as archive:
        archive.writestr("index.json", '{"version": 99}')
    for name, cause in (("plain", "save_outputs"), ("short", "damaged"), ("later", "newer"), ("absent", "Can't read")):
        with pytest.raises(wb.LoadError, match=cause):
            wb.compare(f"{name}.npz", chain)


def test_inputs_come_from_files_too():
    np.savez("named.npz", x=noise(4, 3))
    np.save("alone.npy", noise(7, 3))
    result = wb.compare(open_text(SAMPLED), open_text(SAMPLED), inputs=["named.npz", "alone.npy"])
    assert (result.verdict, len(result.trials)) == ("match", 2)


def test_generated_masks_and_shared_axes_are_valid():
    graph = open_text("(int64[B,S] ids, int64[B,S] attention_mask) => (int64[B,S] y) { y = Mul(ids, attention_mask) }")
    batches = generated_batches(wb.runners.OnnxRuntime(graph))
    assert batches
    for batch in batches:
        mask = batch.arrays["attention_mask"]
        assert mask.shape == batch.arrays["ids"].shape
        assert mask[:, 0].all()
        assert (np.diff(mask) <= 0).all()


def test_latency_times_each_side(classifier, classifier_graph):
    timed = wb.latency(classifier, classifier_graph, runs=3, warmup=1)
    assert ["PyTorch" in timed.timings[0].runner, "optimized" in timed.timings[1].runner] == [True, True]
    assert all(0 < timing.low_ms <= timing.median_ms <= timing.high_ms for timing in timed.timings)
    with pytest.raises(wb.InputError, match="says nothing"):
        wb.latency(SAMPLE)


def test_the_profile_sums_nodes_by_module(classifier_graph):
    profile = wb.profile(classifier_graph, runs=2)
    assert {item.node for item in profile.nodes} == {node.name for node in classifier_graph.nodes}
    inside = sum(item.ms for item in profile.nodes if item.module.startswith("block"))
    assert profile.by_module(depth=1)["block"] == pytest.approx(inside)
    assert inside > 0


def test_a_branch_counts_once_in_the_profile():
    assert sorted(item.node for item in wb.profile(open_text(BRANCHES)).nodes) == ["choose", "squash"]


def test_a_fourier_transform_of_any_length_is_run_to_the_last_digits():
    graph, x = open_text("(float[1,1280,1] x) => (float[1,1280,2] y) { y = DFT<axis=1>(x) }"), noise(1, 1280, 1)
    y = wb.runners.OnnxRuntime(graph).run({"x": x})["y"]
    assert y.dtype == np.float32
    np.testing.assert_allclose(y[0] @ [1, 1j], np.fft.fft(x.ravel().astype(np.float64)), atol=2e-5)
    assert wb.compare(graph, graph, layers=True).verdict == "match"


@pytest.mark.parametrize(("zero_points", "zero"), [("", 0), (', "", zero', -3)])
def test_products_of_unsigned_and_signed_bytes_never_saturate(zero_points, zero):
    weight, x = np.full((64, 16), 127, np.int8), np.full((2, 64), 255, np.uint8)
    text = f"(uint8[2,64] x) => (int32[2,16] y) {{ y = MatMulInteger(x, weight{zero_points}) }}"
    graph = open_text(text, weight=weight, zero=np.array(zero, np.int8))
    assert (wb.runners.OnnxRuntime(graph).run({"x": x})["y"] == 64 * 255 * (127 - zero)).all()


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("kept", [[False] * 4, [True, False, True, False]])
def test_an_einsum_of_an_empty_selection_does_not_end_the_process(optimize, kept):
    inputs = "float[1, 5, 2, 3] q, float[1, 4, 2, 3] k, bool[4] kept"
    body = 'some = Compress<axis = 1>(k, kept) y = Einsum<equation = "blhd,bshd->blhs">(q, some)'
    graph = open_text(f"({inputs}) => (float[1, 5, 2, n] y) {{ {body} }}")
    q, k = noise(1, 5, 2, 3), noise(1, 4, 2, 3)
    result = wb.runners.OnnxRuntime(graph, optimize=optimize).run({"q": q, "k": k, "kept": np.array(kept)})["y"]
    np.testing.assert_allclose(result, np.einsum("blhd,bshd->blhs", q, k[:, kept]), atol=1e-5, strict=True)
