"""The reference for a graph whose post-processing was cut off: the same tensors inside the whole graph."""

from __future__ import annotations

from workbench.edits import AddOutput, RemoveOutput
from workbench.errors import EditError, InputError
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.processing.cuts import cut_of
from workbench.logs import ignoring
from workbench.runners.runner import Runner, facts_of
from workbench.runners.selection import runner_for


def with_ends_of(whole: Graph, cut: Graph) -> Graph | None:
    """Give a whole graph the outputs of a cut one. Return None if the other was not cut from it."""
    ends = cut_of(ir_of(cut).model)
    if ends and not cut_of(ir_of(whole).model):
        with ignoring(EditError, outcome="The whole graph lacks the tensors at which the other was cut."):
            kept = {tensor.name for tensor in cut.outputs}
            removals = (RemoveOutput(tensor.name) for tensor in whole.outputs if tensor.name not in kept)
            return whole.apply(*(AddOutput(old, name=name) for name, old in ends.items()), *removals)
    return None


def cut_like(reference: Runner, candidate: Runner) -> Runner:
    """Return a reference that ends where the candidate does, or raise InputError for a model that can't."""
    own, theirs = facts_of(reference), facts_of(candidate)
    if theirs.graph is None or not cut_of(ir_of(theirs.graph).model):
        return reference
    if own.graph is not None:
        opened = with_ends_of(own.graph, theirs.graph)
        return runner_for(opened) if opened else reference
    if own.example is not None:
        message = (
            "The candidate ends before its post-processing, at tensors that the model doesn't return. Compare it with "
            "the model's export, which is checked against the model."
        )
        raise InputError(message, code="not-compared")
    return reference
