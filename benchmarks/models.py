"""The models that benchmarks share. Imports are inside the functions, so that they add to no case's memory."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import workbench as wb

BERT = "hf:google-bert/bert-base-uncased"
TOKEN_AXES = {0: "batch", 1: "length"}


def bert() -> wb.Graph:
    """Export BERT-base with a dynamic batch and length."""
    import workbench as wb

    model = wb.load(BERT)
    return wb.export(model, dynamic=dict.fromkeys(model.example, TOKEN_AXES))


def legacy_bert(path: Path) -> Path:
    """Write BERT-base as PyTorch's legacy exporter leaves it."""
    import torch
    import transformers

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = transformers.AutoModel.from_pretrained(BERT.removeprefix("hf:"))

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return self.bert(input_ids=ids, attention_mask=mask).to_tuple()

    ids, names = torch.arange(16).reshape(2, 8), ["input_ids", "attention_mask"]
    axes = dict.fromkeys(names, TOKEN_AXES)
    torch.onnx.export(Positional().eval(), (ids, ids.sign()), path, input_names=names, dynamic_axes=axes, dynamo=False)
    return path


def residual_blocks(nodes: int, folder: Path, shape: tuple[int, int] = (1, 16)) -> Path:
    """Write a stack of blocks of MatMul, Add, Relu, Identity and Add."""
    import numpy as np
    import onnx

    random, blocks, width = np.random.default_rng(0), nodes // 5, shape[1]
    block = "m{0} = MatMul(x{0}, w{0}) a{0} = Add(m{0}, b{0}) r{0} = Relu(a{0})"
    block += " i{0} = Identity(r{0}) x{1} = Add(x{0}, i{0})"
    body = "\n".join(block.format(at, at + 1) for at in range(blocks))
    head = f'<ir_version: 10, opset_import: ["": 18]> blocks (float{list(shape)} x0) => (float{list(shape)} x{blocks})'
    model = onnx.parser.parse_model(f"{head} {{ {body} }}")
    for at in range(blocks):
        for name, size in ((f"w{at}", (width, width)), (f"b{at}", (width,))):
            values = random.standard_normal(size, np.float32) / (width * blocks) ** 0.5
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path = folder / f"blocks-{nodes}.onnx"
    onnx.save(model, path)
    return path
