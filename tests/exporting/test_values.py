"""The values that an export is checked on, and what happens where rounding decides the result."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise
from support.models import load_function
from workbench.graphs.graph import metadata_of


def test_lengths_that_all_fall_short_of_the_padding_are_tried():
    def forward(self, steps, lengths):
        return steps[:, : int(lengths.max())] * lengths[:, None, None]

    lengths = torch.tensor([6, 5] * 10)
    model = load_function(forward, "20x6x4", lengths)
    with pytest.raises(wb.ExportError, match="On smaller integers"):
        wb.export(model, exporter="legacy")


def style_network():
    torch.manual_seed(0)
    block = lambda width: [nn.Conv2d(width, 8, 3, padding=1), nn.InstanceNorm2d(8), nn.ReLU()]  # noqa: E731
    return wb.load(nn.Sequential(*block(3), *block(8), *block(8), *block(8), nn.Conv2d(8, 3, 1)), example="1x3x32x32")


def test_a_trial_that_rounding_decides_is_left_out_and_faults_are_still_found():
    model = style_network()
    graph = wb.export(model, exporter="legacy")
    assert graph.comparison.verdict == "match"
    assert "Left out: output on zeros" in str(graph.comparison)
    norm = graph.find("op:InstanceNormalization")[0]
    for edit in (wb.edits.SetAttribute(norm, "epsilon", 0.0), wb.edits.SetAttribute(norm, "epsilon", 1e-2)):
        assert wb.compare(model, graph.apply(edit)).verdict == "mismatch"
    zeros = {"input": np.zeros((1, 3, 32, 32), np.float32)}
    assert wb.compare(graph, wb.runners.PyTorch(model), inputs=zeros).verdict == "inconclusive"


def test_an_output_that_is_only_rounding_noise_is_inconclusive_unless_it_is_wrong():
    def forward(self, x):
        y = nn.functional.layer_norm(x, (8,))
        return y, y.mean(-1)

    model = load_function(forward, "4x8")
    with pytest.warns(UserWarning, match="output.1 is decided by rounding"):
        graph = wb.export(model, exporter="legacy")
    assert [output.verdict for output in graph.comparison.outputs] == ["match", "inconclusive"]
    shifted = graph.apply(wb.edits.InsertNode("output.1", "Add", inputs=[1e-3]))
    assert wb.compare(model, shifted).verdict == "mismatch"


@pytest.mark.parametrize("as_corners", [True, False])
def test_suppression_is_not_checked_on_boxes_that_cannot_occur(as_corners):
    def forward(self, boxes, scores):
        if not as_corners:
            boxes = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)
        return boxes[torchvision.ops.nms(boxes, scores, 0.3)]

    torch.manual_seed(0)
    origins, sizes = torch.rand(40, 2) * 30, 10 + torch.rand(40, 2) * 30
    model = load_function(forward, torch.cat([origins, origins + sizes if as_corners else sizes], 1), torch.rand(40))
    graph = wb.export(model, exporter="legacy")
    assert (graph.comparison.verdict, "fresh inputs" in graph.comparison.trials) == ("match", True)
    threshold = graph.find("op:NonMaxSuppression")[0].inputs[3]
    assert wb.compare(model, graph.apply(wb.edits.SetWeight(threshold, 0.6))).verdict == "mismatch"


def needs_positive_values(self, x):
    return x * 2 if x.min() >= 0 else x * 3


def test_own_batches_take_the_place_of_made_up_values():
    model = load_function(needs_positive_values, torch.rand(2, 4))
    with pytest.raises(wb.ExportError, match="times -3"):
        wb.export(model, exporter="legacy")
    batches = [{"pixels": np.abs(noise(rows, 4, seed=rows))} for rows in (2, 5)]
    session = wb.Session(model)
    result = session.export(exporter="legacy", inputs=batches, dynamic="x:0=batch", input_names=["pixels"]).comparison
    assert (result.verdict, result.trials[1:3]) == ("match", ("batch 1 of your inputs", "batch 2 of your inputs"))
    assert all(label.startswith("batch=") for label in result.trials[3:])
    assert "inputs" not in wb.Recipe.open(session.recipe.save("recipe.json")).export
    with pytest.raises(wb.ExportError, match="On your inputs"):
        wb.export(model, exporter="legacy", inputs={"x": noise(2, 4)})
    with pytest.raises(wb.InputError, match=r"x is \[5, 4\], and the graph will take \[2, 4\]"):
        wb.export(model, inputs={"x": noise(5, 4)})


@pytest.mark.parametrize("ranges", [{"x": (0, 1)}, {"x": (0, None)}, "x=0..1", " x = 0.0 .. ;\r\n"])
def test_made_up_values_keep_to_a_stated_range(ranges):
    assert (
        wb.export(load_function(needs_positive_values), exporter="legacy", ranges=ranges).comparison.verdict == "match"
    )


def test_the_whole_of_a_range_is_tried_and_a_bad_one_is_refused():
    model = load_function(lambda self, x: x * 2 if x.max() < 100 else x, torch.rand(2, 4))
    with pytest.raises(wb.ExportError, match="On the whole range"):
        wb.export(model, exporter="legacy", ranges="x=0..255")
    for ranges, cause in (
        ("y=0..1", "No input"),
        ("x=1..0", "smallest"),
        ("x=0,5..1", "smallest"),
        ("x=2..3", "outside"),
    ):
        with pytest.raises(wb.InputError, match=cause):
            wb.export(model, ranges=ranges)


@needs_tensorrt
def test_an_unverified_graph_says_so_wherever_it_goes():
    model = load_function(needs_positive_values, torch.rand(2, 4))
    session = wb.Session(model)
    graph = session.export(exporter="legacy", verify=False)
    edited = session.apply(wb.edits.Simplify())
    reopened = wb.Session(session.graph.save("a.onnx"))
    results = [graph.comparison, edited, reopened.compare(), reopened.apply(wb.edits.RenameTensor("output", "y"))]
    assert {result.verdict for result in results} == {"inconclusive"}
    for holder in (*results, graph, reopened.history[0].graph, wb.build("a.onnx", "a.engine")):
        assert "not-verified" in [finding.code for finding in holder.findings]
    assert "exported without a check" in session.save_report("report.html").read_text()


def test_the_command_line_takes_inputs_and_no_verify():
    np.savez("real.npz", features=noise(4, 16))
    report = report_of("convert demo:overflow -o out --exporter legacy --inputs real.npz")
    assert (report["status"], report["trials"][-1], "zeros" in report["trials"]) == (0, "your inputs", False)
    report = report_of("convert demo:overflow -o out --exporter legacy --no-verify")
    assert (report["status"], [finding["code"] for finding in report["findings"]]) == (3, ["not-verified"])


def test_a_frozen_branch_on_the_datas_scale_is_caught():
    model = load_function(lambda self, x: x / 255 if x.max() > 2 else x + 1, torch.rand(2, 4))
    with pytest.raises(wb.ExportError, match="times 4"):
        wb.export(model, exporter="legacy")


def test_lengths_grow_with_their_axis():
    def forward(self, steps, lengths):
        return (steps * (torch.arange(steps.shape[1]) < lengths[:, None])).sum(1)

    model = load_function(forward, torch.ones(2, 6), torch.tensor([6, 3]))
    graph = wb.export(model, exporter="legacy", dynamic="steps:1=time")
    at_24 = next(batch for batch in metadata_of(graph).batches if batch.label == "time=24")
    assert at_24.arrays["lengths"].tolist() == [24, 12]


@pytest.mark.parametrize("exporter", ["default", "legacy"])
def test_ties_that_only_made_up_inputs_have_are_left_out(exporter):
    example = torch.randn(2, 10, generator=torch.Generator().manual_seed(0))
    result = wb.export(load_function(lambda self, x: x.topk(3, 1), example), exporter=exporter).comparison
    assert result.verdict == "match"
    assert "zeros" not in result.trials
    assert "equal values" in str(result)


def test_made_up_regions_stay_in_the_batch():
    def forward(self, images, regions):
        return torchvision.ops.roi_align(images, regions, (2, 3), 0.5, 2, aligned=True)

    model = load_function(forward, torch.randn(2, 2, 10, 12), torch.tensor([[0, 1, 1, 8, 8.0], [1, 2, 2, 9, 7]]))
    result = wb.export(model, dynamic="images:0=batch").comparison
    assert (result.verdict, "fresh inputs" in result.trials, "batch=1" in result.trials) == ("match", True, True)


def test_a_frozen_value_is_not_mixed_up_with_one_that_only_the_real_run_takes():
    def forward(self, x):
        sizes = torch.ones(2, dtype=torch.int64) * x.shape[1]
        return x[:, : (torch.compiler.is_exporting() or sizes.tolist()) and int(sizes.sum() // 4)] * 2

    assert wb.export(load_function(forward), workarounds="freeze_sizes").outputs[0].shape == (2, 2)
