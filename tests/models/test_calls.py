"""Forward passes that would otherwise need a wrapper."""

from dataclasses import dataclass

import numpy as np
import torch

import workbench as wb
from support.graphs import noise, run
from support.models import module_of, names


@dataclass(frozen=True)
class Pair:
    left: torch.Tensor
    right: torch.Tensor | None = None


def test_dataclasses_none_and_settings_go_in_and_out_under_their_names():
    def forward(self, pair, extra=None, *, mode="add"):
        total = pair.left + pair.right if mode == "add" else pair.left - pair.right
        return {"total": total, "nothing": None, "halves": Pair(total / 2)}

    example = {"pair": Pair(torch.randn(3), torch.randn(3)), "extra": None, "mode": "subtract"}
    graph = wb.export(wb.load(module_of(forward), example=example))
    assert (names(graph.inputs), names(graph.outputs)) == (["left", "right"], ["total", "halves.left"])
    a, b = noise(3), noise(3, seed=1)
    np.testing.assert_allclose(run(graph, left=a, right=b)["total"], a - b)


def test_outputs_can_be_picked_and_a_dict_gives_the_input_names():
    model = wb.load("demo:inpaint", outputs=["inpainted"])
    assert (names(model.inputs), names(model.outputs)) == (["image", "mask"], ["inpainted"])


def test_a_forward_that_writes_into_its_input_leaves_the_example():
    x = torch.ones(3)
    model = wb.load(module_of(lambda self, x: x.mul_(2) + 1), example=(x,))
    assert wb.export(model).comparison.verdict == "match"
    assert x.tolist() == model.example["x"].tolist() == [1, 1, 1]


def test_a_kv_cache_is_off_unless_asked_for():
    from transformers import GPT2Config, GPT2LMHeadModel

    module = GPT2LMHeadModel(GPT2Config(vocab_size=40, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0))
    assert names(wb.load(module).outputs) == ["logits"]
    graph = wb.export(wb.load(module, cache=True), dynamic=True)
    assert names(graph.outputs) == ["logits", "present.0.key", "present.0.value"]
    assert {"sequence=1", "past=1", "batch=2"} <= set(graph.comparison.trials)
