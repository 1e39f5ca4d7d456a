"""These fail when torch moves a private API."""

import torch

from workbench.models import torch_private


def test_each_patch_finds_its_target():
    for patch in ("whole_stack_traces", "one_capture_attempt", "legacy_graph_dumps_dropped", "sizes_of_one_allowed"):
        with getattr(torch_private, patch)():
            assert torch.ones(1).item() == 1


def test_wrappers_are_taken_off():
    inner = torch.nn.Linear(1, 1)
    assert torch_private.without_wrappers(torch.compile(torch.nn.DataParallel(inner))) is inner
