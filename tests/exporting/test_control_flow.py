"""The workaround control_flow. Each graph is also held to the model on inputs that the export's check never saw."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import workbench as wb
from support.graphs import needs_tensorrt, noise, ops, run
from support.models import line_of, load_function, module_of, needs_torch_2_13


def exported(forward, *example, dynamic=None, **children):
    torch.manual_seed(0)
    model = load_function(forward, *example, **children)
    return model, wb.export(model, dynamic=dynamic, workarounds="control_flow")


def assert_agrees(model, graph, *inputs):
    for x in inputs:
        with torch.no_grad():
            expected = model.module(torch.tensor(x))
        results = tuple(map(torch.from_numpy, run(graph, x=x).values()))
        torch.testing.assert_close(results, expected if isinstance(expected, tuple) else (expected,))


class Limiter(nn.Module):
    def forward(self, x):
        if x.abs().max().item() > 3:
            x = x / 2
        return x * 1.5


def test_branches_on_the_data_keep_both_sides_and_no_nan_from_the_other():
    def forward(self, x):
        if torch.isnan(x).any():
            x = x.nan_to_num()
        if x.min() > 0:
            return x.log()
        elif x.max() < 0 and not torch.equal(x, x.round()):  # noqa: RET505
            return (-x).sqrt()
        y, parts = x.clone(), [x]
        if x.sum() > 0:
            y[0] += 1
            parts.append(y)
        for _ in range(6):
            y = self.limiter(y)
        assert y.dim() == 2
        return y + torch.stack(parts).mean(0)

    code = forward.__code__
    model, graph = exported(forward, limiter=Limiter())
    assert (graph.comparison.verdict, forward.__code__) == ("match", code)
    assert "x with a NaN" in graph.comparison.trials
    assert len(graph.nodes) < 200  # 64 paths through the loop would take far more
    assert line_of(Limiter.forward, "if x.abs()") in {str(node.source) for node in graph.nodes}
    x = noise(2, 4, seed=5)
    assert_agrees(model, graph, x, -x, abs(x), -abs(x), 9 * x, np.where(x > 0, np.nan, x), -np.ones_like(x))


def test_branches_on_sizes_hold_at_sizes_that_the_other_side_cannot_take():
    def forward(self, x):
        length = x.shape[2]
        half = functional.max_pool1d(x, 2, ceil_mode=True)
        if length % 2:
            x = x + functional.interpolate(half, size=length)
        else:
            x = x + half.repeat_interleave(2, 2) + x.view(1, 2, -1, 2).sum()
        if length > 20:
            x = functional.avg_pool1d(x, 8, 1)
        return x * (3 if length == 37 else 1)

    model, graph = exported(forward, "1x2x8", dynamic="x:2=length")
    assert (graph.comparison.verdict, 37 in graph.comparison.sizes["length"]) == ("match", True)
    assert_agrees(model, graph, *(noise(1, 2, length) for length in (1, 2, 7, 20, 21, 37, 50)))


def test_numbers_from_sizes_stay_dynamic_even_as_keys_and_as_groups():
    def forward(self, x):
        batch, length = len(x), x.shape[2]
        count = int((torch.arange(length) // 2).max()) + 1
        if (count, length) not in self.tables:
            self.tables[count, length] = torch.arange(count).cos()
        x = x + self.tables[count, length][torch.arange(length) // 2] + torch.linspace(0, 1 / length, length)
        kernels = x[:, :, :1, None].reshape(-1, 1, 1) * torch.arange(6.0).reshape(2, 3)
        down = functional.conv1d(x.reshape(1, -1, length), kernels, stride=2, padding=1, groups=batch)
        up = functional.conv_transpose1d(down, kernels, stride=2, groups=batch)
        return up.reshape(batch, 2, -1) / 100, x[..., : int(length * 0.5)]

    model, graph = exported(forward, "2x2x6", dynamic="x:0=batch,2=length", tables={})
    assert (graph.comparison.verdict, model.module.tables) == ("match", {})
    assert_agrees(model, graph, noise(1, 2, 13), noise(5, 2, 4))


@needs_torch_2_13("it can't capture a tensor as an index")
def test_the_side_not_taken_gets_no_index_or_divisor_that_would_stop_it():
    def forward(self, x):
        count = (x > 0).sum()
        if count > 0 and count < 4:
            x = x + self.experts[0].bias[count] * ((count + 12) // count)
        return self.experts[x.sum(0)[:2].argmax()](x)

    model, graph = exported(forward, experts=nn.ModuleList([nn.Linear(4, 4), nn.Tanh()]))
    x = noise(2, 4)
    assert_agrees(model, graph, abs(x), -abs(x), np.eye(2, 4, dtype=np.float32), np.eye(2, 4, 1, np.float32))


def test_a_side_whose_error_the_caller_catches_is_not_lost_unnoticed():
    def checked(x):
        if x.min() > 5:
            raise ValueError("too bright")
        return x

    def forward(self, x):
        try:
            x = checked(x)
        except ValueError:
            x = x / 255
        return x * 2

    with pytest.raises(wb.ExportError, match="On x all above 10"):
        exported(forward)


def test_a_side_that_no_input_takes_leaves_the_verdict_open_until_one_is_given():
    def forward(self, x):
        return x.tanh() if (x[0, 0] - 0.77).abs() < 1e-6 else x * 2

    with pytest.warns(UserWarning, match="never taken"):
        model, graph = exported(forward)
    (finding,) = graph.comparison.findings
    assert (graph.comparison.verdict, finding.code) == ("inconclusive", "branch-not-taken")
    assert str(finding.source) == line_of(forward, "return")
    batches = [{"x": noise(2, 4)}, {"x": np.full((2, 4), 0.77, np.float32)}]
    assert wb.export(model, workarounds="control_flow", inputs=batches).comparison.verdict == "match"


@needs_tensorrt
def test_experts_that_are_skipped_become_dense_and_build():
    def forward(self, x):
        shares, choices = self.router(x).softmax(-1).topk(2)
        mask = functional.one_hot(choices, 3).permute(2, 1, 0)
        result = torch.zeros_like(x)
        for number in mask.sum((1, 2)).nonzero():
            places, rows = torch.where(mask[number[0]])
            result.index_add_(0, rows, self.experts[number[0]](x[rows]) * shares[rows, places, None])
        return result

    torch.manual_seed(0)
    experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
    model = load_function(forward, "8x4", router=nn.Linear(4, 3), experts=experts)
    result = wb.repair(model, dynamic="x:0=tokens")
    assert [(fix.comparison.verdict, fix.narrows) for fix in result.applied] == [("match", False)] * 2
    assert (result.remaining, {"NonZero", "ScatterND"} & set(ops(result.graph))) == ((), set())
    assert_agrees(model, result.graph, noise(1, 4), noise(50, 4))


def test_a_loop_that_the_data_ends_is_refused_at_its_line():
    def forward(self, x):
        while x.max() > 1:
            x = x / 2
        return x

    with pytest.raises(wb.ExportError, match="the inputs decide when this loop ends") as raised:
        exported(forward)
    assert str(raised.value.findings[0].source) == line_of(forward, "while")
    with pytest.raises(wb.InputError, match="needs the default exporter"):
        wb.export(load_function(forward), workarounds="control_flow", exporter="legacy")


@pytest.mark.parametrize("options", [{}, {"total_length": 9, "padding_value": -1.0}])
@needs_torch_2_13("its legacy exporter writes an invalid sort")
def test_the_legacy_exporter_unpacks_sequences_as_pytorch_does(options):
    def forward(self, steps, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(steps, lengths, batch_first=True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0], batch_first=True, **options)[0]

    model = load_function(forward, "3x6x4", torch.tensor([4, 6, 2]), rnn=nn.GRU(4, 5, batch_first=True))
    steps, lengths = noise(3, 6, 4), np.array([2, 4, 3])
    (result,) = run(wb.export(model, exporter="legacy"), steps=steps, lengths=lengths).values()
    torch.testing.assert_close(torch.tensor(result), model.module(torch.tensor(steps), torch.tensor(lengths)))


def test_a_branch_in_a_function_without_source_code_is_joined_in_the_caller():
    names = {}
    exec("def forward(self, x):\n    return x.log() if x.min() > 0 else x * 2", names)
    model, graph = exported(lambda self, x: self.inner(x) + 1, inner=module_of(names["forward"]))
    assert_agrees(model, graph, noise(2, 4), np.abs(noise(2, 4)))


def test_round_and_max_of_numbers_from_sizes_and_tensors_stay_in_the_graph():
    def forward(self, x):
        return x[:, : round(x.shape[1] / 2)] / max(x.abs().max().item(), 0.5)

    model, graph = exported(forward, "2x8", dynamic="x:1=n")
    assert_agrees(model, graph, noise(2, 5), noise(2, 7), noise(2, 12) / 100)


def test_a_repair_says_why_keeping_the_numbers_did_not_help():
    def forward(self, x):
        return x[:, : int(x.shape[1] * 0.7)] * 2

    (blocker,) = wb.diagnose(load_function(forward, "1x12"), dynamic="x:1=n").findings
    assert "On n=90" in blocker.fix
    assert '"Use the legacy exporter" was tried' in blocker.fix


def halved_until_small(self, x):
    while x.abs().max() > 0.1:
        x = x / 2
    return x


def compared_in_numpy(self, x):
    return x * 2 if x.numpy().max() > 1 else x


@pytest.mark.parametrize(("forward", "advice"), [(halved_until_small, "range(N)"), (compared_in_numpy, "NumPy")])
def test_a_line_that_cannot_be_kept_gets_the_rewrite_that_fits_it(forward, advice):
    blocker = wb.diagnose(load_function(forward)).findings[0]
    assert advice in blocker.fix
    assert "exporter=" not in blocker.fix
