"""What the doctor says of an export that it can't repair without narrowing."""

import pytest
import torch

import workbench as wb
from support.graphs import needs_tensorrt
from support.models import line_of, load_function
from workbench.source_lines import SourceLine, own_line


def test_narrowing_that_would_not_help_is_not_offered_and_the_blocker_behind_it_is_shown():
    def forward(self, x):
        for _ in range(int(x.sum() > 0) + 1):
            x = x.tanh()
        return torch.linalg.eigvals(x[:, :2]).abs()

    result = wb.repair(load_function(forward))
    assert [(item.code, str(item.source), item.narrows) for item in result.remaining] == [
        ("data-dependent-value", line_of(forward, "for _"), False),
        ("missing-translation", line_of(forward, "eigvals"), False),
    ]
    assert "default exporter" in result.remaining[1].message


@needs_tensorrt
def test_narrowing_is_tried_with_a_profile_that_it_narrows_too():
    def forward(self, x):
        return sum(x[:, column] * column for column in range(x.shape[1]))

    result = wb.repair(load_function(forward), dynamic="x:1=width", shapes={"x": ((2, 2), (2, 4), (2, 8))})
    assert [(item.code, item.narrows) for item in result.remaining] == [("axis-fixed-by-code", True)]


def test_a_count_of_selected_rows_that_the_legacy_exporter_freezes_is_reported():
    def forward(self, x):
        if len(x[x > 0]) > 100:
            return x
        return x * 2

    graph = wb.export(load_function(forward), exporter="legacy", workarounds="translations")
    assert [(item.code, str(item.source)) for item in graph.findings] == [("frozen-value", line_of(forward, "if len"))]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["mine.py", "site-packages/torchvision/ops/boxes.py"], 0),
        (["mine.py", "site-packages/timm/models/vit.py", "site-packages/einops/einops.py"], 1),
        (["site-packages/net/net.py", "site-packages/net/blocks.py", "site-packages/torch/functional.py"], 1),
    ],
)
def test_the_line_that_is_named_is_the_models_and_not_a_librarys(files, expected):
    stack = [SourceLine(f"/{file}", 1) for file in files]
    assert own_line(stack) is stack[expected]


def test_a_batch_is_not_freed_in_a_graph_that_lacks_the_branch_for_one_sample():
    def forward(self, x):
        return x.tanh() if x.shape[0] == 1 else x * 2

    result = wb.repair(load_function(forward, "3x4"), dynamic="x:0=batch", opset=17)
    assert (result.graph, result.remaining[0].code) == (None, "wrong-export")
