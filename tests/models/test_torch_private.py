"""These fail when torch moves a private API."""

import inspect

import pytest
import torch

from workbench.models import torch_private

PATCHES = [
    function
    for function in vars(torch_private).values()
    if inspect.isfunction(function)
    and function.__module__ == torch_private.__name__
    and inspect.isgeneratorfunction(inspect.unwrap(function))
]


@pytest.mark.parametrize("patch", [*PATCHES, torch_private.sizes_of_one_allowed], ids=lambda patch: patch.__name__)
def test_each_patch_finds_its_target(patch):
    with patch():
        assert torch.ones(1).item() == 1


def test_each_op_that_the_exporter_lacks_is_listed():
    class Lacking(torch.nn.Module):
        def forward(self, x):
            return x.cummax(0).values.tanh().lgamma()

    with torch_private.untranslated_ops_listed() as missing, pytest.raises(torch.onnx.OnnxExporterError):
        torch.onnx.export(Lacking().eval(), (torch.ones(3),), verbose=False)
    assert [node.target.__name__ for node in missing] == ["cummax.default", "lgamma.default"]


def test_wrappers_are_taken_off():
    inner = torch.nn.Linear(1, 1)
    assert torch_private.without_wrappers(torch.compile(torch.nn.DataParallel(inner))) is inner


def test_the_table_of_translations_is_reused_until_an_import_adds_operators():
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with torch_private.translation_table_reused():
        first = ONNXRegistry.from_torchlib()
    with torch_private.translation_table_reused():
        assert ONNXRegistry.from_torchlib() is first
        torch.library.define("added_later::op", "(Tensor x) -> Tensor")
        assert ONNXRegistry.from_torchlib() is not first
