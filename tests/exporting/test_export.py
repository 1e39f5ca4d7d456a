import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import workbench as wb
from support.graphs import noise, run
from support.models import line_of, load_function, names, needs_torch_2_13
from workbench.exporting.checking.verification import wrong_export_findings

EXPORTERS = ["default", "legacy"]
PICTURE = {"image": {0: "batch", 2: "height", 3: "width"}}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_names_axes_and_origins_survive(classifier, exporter):
    graph = wb.export(classifier, exporter=exporter, dynamic=PICTURE, input_names=["pixels"], output_names="logits=y")
    assert [str(tensor) for tensor in (*graph.inputs, *graph.outputs)] == [
        "pixels: float32 [batch, 3, height, width]",
        "y: float32 [batch, 10]",
    ]
    x = noise(3, 3, 20, 44)
    expected = classifier.module(torch.from_numpy(x))["logits"].detach()
    np.testing.assert_allclose(run(graph, pixels=x)["y"], expected, atol=1e-4)
    assert {"the example", "fresh inputs", "zeros", "batch=2", "height=33", "width=33"} <= set(graph.comparison.trials)
    assert "self.conv1(" in graph.node("block.conv1/Conv").source.text
    assert wb.compare(classifier, graph).verdict == "match"


@pytest.mark.parametrize("opset", [13, 17, 18, 23])
def test_the_opset_is_the_one_asked_for(classifier, opset):
    saved = onnx.load(wb.export(classifier, opset=opset).save("model.onnx"))
    assert {entry.domain: entry.version for entry in saved.opset_import}[""] == opset


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_an_axis_key_that_names_nothing_lists_the_right_names(classifier, exporter):
    with pytest.raises(
        wb.InputError, match=r"'input', which is no input or output\. The inputs are image, and the out"
    ):
        wb.export(classifier, exporter=exporter, dynamic={"input": {0: "batch"}})


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_tiny_guard_is_kept(exporter):
    graph = wb.export(load_function(lambda self, x: x / (x.abs().sum() + 1e-8)), exporter=exporter)
    assert run(graph, x=np.zeros((2, 4), np.float32))["output"].tolist() == [[0] * 4] * 2


def frozen_branch(self, x):
    return x * 2 if x.sum() > 0 else x * 3


def frozen_value(self, x):
    return x / float(x.abs().max())


def frozen_width(self, x):
    return nn.functional.interpolate(x, size=(2 * x.shape[2], 2 * int(x.shape[3])))


@pytest.mark.parametrize(
    ("forward", "dynamic"), [(frozen_branch, None), (frozen_value, None), (frozen_width, {"x": {2: "h", 3: "w"}})]
)
def test_a_silently_wrong_export_raises_with_the_graph_and_the_line(forward, dynamic):
    model = load_function(forward, "1x1x4x4")
    with pytest.raises(wb.ExportError, match="doesn't compute what the model does") as caught:
        wb.export(model, exporter="legacy", dynamic=dynamic)
    assert caught.value.graph.nodes
    assert caught.value.findings[0].code == "wrong-export"
    assert line_of(forward, "return") in [str(finding.source) for finding in caught.value.findings]
    with pytest.raises(wb.ExportError, match="doesn't compute"):
        wb.export_torchscript(model, "model.pt", dynamic=dynamic)
    assert not list(Path().iterdir())


def test_a_model_that_acts_otherwise_while_it_is_exported_is_caught():
    with pytest.raises(wb.ExportError, match="doesn't compute"):
        wb.export(load_function(lambda self, x: x * (1.002 if torch.compiler.is_exporting() else 1)))


def test_sizes_and_zeros_that_the_model_refuses_do_not_count():
    def forward(self, x):
        return x.reshape(x.shape[0], -1, 8).sum(-1) / x.abs().sum()

    trials = wb.export(load_function(forward, "2x16"), dynamic={"x": {1: "length"}}).comparison.trials
    assert {"length=24", "length=8"} <= set(trials)
    assert "zeros" not in trials


def test_a_check_that_cannot_fail_is_inconclusive():
    with pytest.warns(UserWarning, match="could not be verified"):
        assert wb.export(load_function(lambda self, x: x * 0)).comparison.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("demo", "exporter", "text"),
    [
        ("multiview", "default", "int(positions"),
        ("multiview", "legacy", "cartesian_prod"),
        ("inpaint", "legacy", "rfftn"),
    ],
)
def test_a_failed_export_is_short_and_leads_to_the_line(demo, exporter, text, capfd):
    with pytest.raises(wb.ExportError) as caught:
        wb.export(wb.load(f"demo:{demo}"), exporter=exporter)
    assert text in caught.value.findings[0].source.text
    assert len(str(caught.value)) < 500
    assert capfd.readouterr() == ("", "")


def test_dynamic_fourier_convolutions_run_despite_the_exporters_annotations():
    axes = {0: "batch", 2: "height", 3: "width"}
    graph = wb.export(wb.load("demo:inpaint"), dynamic={"image": axes, "mask": axes})
    assert run(graph, image=noise(2, 3, 16, 44), mask=noise(2, 1, 16, 44))["inpainted"].shape == (2, 3, 16, 44)


def test_an_export_tells_its_progress(classifier):
    told = []
    wb.Job(lambda: wb.export(classifier), on_progress=lambda activity, _: told.append(activity)).result()
    assert any("export" in activity.lower() for activity in told)


def test_later_training_does_not_change_an_export():
    layer = nn.Linear(64, 64)
    graph, x = wb.export(wb.load(layer, example="2x64")), noise(2, 64)
    before = run(graph, input=x)["output"]
    layer.weight.data.zero_()
    np.testing.assert_array_equal(run(graph, input=x)["output"], before)


def test_autocast_is_named_in_the_verdict(classifier):
    result = wb.export(classifier, autocast="bfloat16").comparison
    assert (result.verdict, "autocast to bf16" in result.reference) == ("match", True)
    assert result.outputs[0].max_error > 1e-4


FOLDER = str(Path(wb.__file__).parent).encode()


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_onnx_files_hold_folders_only_when_asked(classifier, exporter):
    graph = wb.export(classifier, exporter=exporter)
    assert FOLDER in graph.save("kept.onnx", keep_paths=True).read_bytes()
    plain = graph.save("plain.onnx").read_bytes()
    assert (FOLDER in plain, b"site-packages" in plain) == (False, False)
    assert [str(node.source) for node in wb.load("plain.onnx").nodes] == [str(node.source) for node in graph.nodes]


@pytest.mark.parametrize("export", [wb.export_torchscript, wb.export_pt2])
def test_torch_formats_are_reloaded_checked_and_hold_no_folders(export):
    model = wb.load("demo:inpaint", outputs=["inpainted"])
    file = export(model, "model.bin", dynamic=True)
    assert (file.comparison.verdict, "batch=2" in file.comparison.trials) == ("match", True)
    with zipfile.ZipFile(file.path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert (FOLDER in content, b"site-packages" in content, b"inpaint.py" in content) == (False, False, True)
    assert names(wb.load(file.path, trust=True, example=tuple(model.example.values())).inputs) == ["image", "mask"]


def test_a_frozen_timestep_is_caught():
    table = torch.linspace(0, 1, 1000)
    model = load_function(lambda self, x, t: x * table[int(t)], "2x4", torch.tensor([500]))
    with pytest.raises(wb.ExportError, match="On t=250"):
        wb.export(model, exporter="legacy")
    with pytest.raises(wb.ExportError, match="On t=250"):
        wb.export_torchscript(model, "model.pt")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_branch_on_a_far_size_is_caught(exporter):
    model = load_function(lambda self, x: x * 5 if x.shape[1] > 64 else x + 1, "1x16")
    with pytest.raises(wb.ExportError, match="On n=65"):
        wb.export(model, exporter=exporter, dynamic="x:1=n")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_an_input_may_be_returned_and_a_result_twice(exporter):
    def forward(self, x, state, idle):
        total = x + state
        return {"y": total, "kept": state, "again": total}

    graph = wb.export(load_function(forward, "2x4", "2x4", "1"), exporter=exporter, dynamic="x:0=n;state:0=n")
    assert (names(graph.inputs)[:2], names(graph.outputs)) == (["x", "state"], ["y", "kept", "again"])
    assert "doesn't read idle" in str(graph.findings)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@needs_torch_2_13("its default exporter fixes the time axis")
def test_a_recurrent_layer_keeps_its_time_axis_after_an_earlier_export(layer):
    model = load_function(lambda self, x: self.rnn(x)[0], "2x5x4", rnn=layer(4, 8, batch_first=True))
    wb.export(model)
    assert wb.export(model, dynamic="x:0=batch,1=time").outputs[0].shape == ("batch", "time", 8)


def test_state_between_calls_is_reported_and_randomness_is_not():
    def forward(self, x):
        self.total = self.total + x
        return self.total * 2

    assert "keeps state" in str(wb.export(load_function(forward, total=0)).findings)
    assert not load_function(lambda self, x: x + torch.randn_like(x)).findings


@pytest.mark.parametrize(
    ("failure", "code", "lead"),
    [
        ("runtime-refused", "export-not-runnable", "The export can't be run."),
        ("missing-kernel", "export-not-runnable", "The export can't be run."),
        ("runtime-failed", "export-fails-to-run", "The export doesn't compute what the model does."),
    ],
)
def test_a_failed_run_is_explained_by_its_code_whatever_its_wording(failure, code, lead):
    finding = wb.Finding("run", "Any words.", node="Add", code=failure)
    comparison = wb.Comparison("mismatch", "Other words.", "", "", (), (), (finding,))
    (explained,) = wrong_export_findings(comparison, [])
    assert (explained.code, explained.message, explained.node) == (code, f"{lead} Any words.", "Add")
