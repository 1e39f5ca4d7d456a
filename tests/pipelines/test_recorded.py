"""Parts that are found by recording a call: the person's own, and those of diffusers."""

from pathlib import Path

import pytest
import torch
from torch import nn

import workbench as wb
from support import parts
from support.cli import report_of
from support.graphs import needs_tensorrt
from support.parts import Forecaster
from support.widgets import fill, find, press, show, text_of
from workbench.pipelines.recorded.axes import axes_from
from workbench_widgets import Workbench

X = torch.linspace(-1, 1, 12).reshape(2, 2, 3)


def convert(model, **options):
    return wb.convert_parts(model, "out", **{"parts": "embed, cell", "call": lambda model: model(X)} | options)


def statuses(pipeline):
    return [part.status for part in pipeline.parts]


@pytest.mark.early
def test_stable_diffusion_gives_the_same_picture():
    parts.stable_diffusion().save_pretrained("sd")
    report = report_of("convert sd --parts --precision unet=fp16 -o out")
    assert (report["status"], report["verdict"]) == (0, "match")
    found = [(part["name"], part["precision"]) for part in report["parts"]]
    assert found == [("text_encoder", "fp32"), ("unet", "fp16"), ("vae_decode", "fp32")]


@needs_tensorrt
def test_shapes_and_numbers_come_from_the_call_and_a_rerun_does_only_what_is_stale():
    model = Forecaster()
    first = convert(model)
    assert (first.verdict, [item.name for item in first.part("cell").engine.inputs]) == ("match", ["history", "rate"])
    assert first.part("cell").engine.shapes == ({"history": ((2, 2, 8), (2, 4, 8), (2, 5, 8))},)
    assert "forward" not in vars(model.cell)
    model.cell.mix.bias.data += 1
    assert statuses(convert(model)) == ["up to date", "converted"]
    Path("out/embed.engine").unlink()
    assert statuses(convert(model)) == ["converted", "up to date"]


def test_a_limit_that_no_recorded_input_reaches_is_noticed_and_a_persons_edit_is_kept():
    model, options = nn.Sequential(nn.Hardtanh(-5, 5), nn.Tanh()), {"parts": "0"}
    convert(model, **options)
    model[0].max_val = 6.0
    assert statuses(convert(model, **options)) == ["converted"]
    graph = wb.load("out/0.onnx")
    mine = graph.apply(wb.edits.InsertNode(graph.outputs[0].name, "Identity")).save("out/0.onnx").read_bytes()
    assert "files of 0 are left" in str(convert(model, parts="1"))
    assert statuses(convert(model, **options)) == ["edited"]
    assert convert(model, **options, precision="fp16").parts[0].findings[0].code == "would-overwrite"
    Path("out/pipeline.json").unlink()
    assert (statuses(convert(model, **options)), Path("out/0.onnx").read_bytes()) == (["failed"], mine)


def test_an_attribute_that_changes_between_calls_is_a_mismatch_though_the_result_hides_it():
    def call(held):
        classes = []
        for slope in (0.5, 0.25):
            held["nets"][0].negative_slope = slope
            classes.append(held["nets"][0](X.flip(0) * X).argmax(-1))
        return classes

    result = convert({"nets": [nn.LeakyReLU(0.5)]}, parts="nets.0", call=call)
    assert (result.verdict, "at call 2" in result.reason) == ("mismatch", True)


def test_a_graph_that_no_longer_agrees_is_made_again():
    gains = torch.ones(3)

    class Scaled(nn.Module):
        def forward(self, x):
            return x * gains

    convert(model := nn.Sequential(Scaled()), parts="0")
    gains += 1  # which is neither a weight nor an attribute
    assert (statuses(result := convert(model, parts="0")), result.verdict) == (["converted"], "match")


def test_a_failed_part_loses_no_other_and_opens_for_the_doctor():
    model = Forecaster()
    model.embed.register_forward_hook(lambda _module, _inputs, y: torch.from_numpy(y.numpy().round(1)))
    result = convert(model)
    assert (statuses(result), result.verdict) == (["failed", "converted"], "inconclusive")
    assert result.parts[0].findings[0].source.file == __file__
    assert result.parts[0].open().model.module is model.embed


def test_a_write_into_an_argument_is_a_mismatch_between_the_calls():
    class Counting(nn.Module):
        def forward(self, x, state):
            state.add_(x)
            return 2 * x

    def call(model):
        state = torch.zeros_like(X)
        return model[0](X, state) + state

    result = convert(nn.Sequential(Counting()), parts="0", call=call)
    assert (result.verdict, "between the calls" in result.reason) == ("mismatch", True)


def test_results_that_prove_nothing_are_inconclusive():
    model, generator = Forecaster(), torch.Generator()
    assert convert(model, parts="embed", call=lambda: 0 * model(X)).verdict == "inconclusive"
    assert "Seed" in convert(model, parts="embed", call=lambda: model(X + torch.rand(3, generator=generator))).reason


def test_each_way_of_calling_gets_a_graph_of_its_own():
    class Either(nn.Module):
        def forward(self, x, *, flip):
            return -x if flip else x.exp()

    result = convert(nn.Sequential(Either()), parts="0", call=lambda m: [m[0](X, flip=flip) for flip in (True, False)])
    assert ([part.name for part in result.parts], result.verdict) == (["0", "0_2"], "match")


def test_axes_that_follow_from_others_are_named_so():
    steps = [(0, 5), (5, 1), (6, 1), (7, 1)]
    calls = [{"ids": (1, new), "cache": (1, past), "mask": (1, past + new), "wide": (4 * new,)} for past, new in steps]
    axes, ranges = axes_from(calls)
    assert axes == {"ids": {1: "ids_1"}, "cache": {1: "cache_1"}, "mask": {1: "ids_1+cache_1"}, "wide": {0: "4*ids_1"}}
    assert (ranges["cache_1"][::2], ranges["ids_1"][::2]) == ((0, 7), (1, 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parts": None}, "embed, cell"),
        ({"parts": "cel"}, "Did you mean 'cell'"),
        ({"parts": "cell, cell.mix"}, "never uses cell.mix"),
        ({"call": None}, "how the model is used"),
        ({"call": lambda model: model(X).sum().item() and None}, "returns no tensor"),
        ({"call": lambda model: model(X[..., :2])}, "The call fails"),
        ({"precision": "cel=fp16"}, "no part"),
        ({"precision": "fp12"}, "one of"),
        ({"shapes": "x:1x2"}, "can't apply"),
        ({"max_context": 64}, "transformers"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        convert(Forecaster(), **options)
    assert not Path("out").exists()


def test_the_widget_lists_the_parts_and_opens_one_in_the_steps():
    Path("net.py").write_text(Path(parts.__file__).read_text() + "\ndef use(model): return model(torch.rand(2, 2, 3))")
    panel = show(bench := Workbench(), "load")
    panel._in_parts.selected_index = 0
    fill(panel, Model="net.py:Forecaster", Parts="cell", Call="net.py:use")
    press(panel, "Convert in parts")
    assert 'data-part="cell" data-status="converted"' in text_of(panel)
    assert 'data-verdict="match"' in text_of(panel)
    press(panel, "Open in the steps")
    assert (bench.session.model.name, bench.session.compare().verdict) == ("Forecaster/cell", "match")
    assert find(panel, "Model").value == "net.py:Forecaster"
    reopened = show(bench := Workbench("parts"), "load")
    press(reopened, "Open in the steps")
    assert [item.name for item in bench.session.graph.inputs] == ["history", "rate"]
