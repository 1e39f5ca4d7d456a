"""The fixes that change a graph's outputs. They are made only when asked for, and before any other."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.doctor.fix_search import Stage
from workbench.doctor.proposals import Proposal
from workbench.edits import CutPostprocessing, Edit, PadOutputs
from workbench.errors import EditError, InputError, listing
from workbench.findings import Mention, mention
from workbench.graphs.graph import Graph, ir_of, processing_of
from workbench.graphs.processing.open_lengths import open_tables
from workbench.graphs.processing.record import read_steps
from workbench.graphs.processing.steps import Padding
from workbench.options.outputs import OutputOptions

_SUGGESTED_ITEMS = 100
_PADDING, _CUT = Mention("max_items", str(_SUGGESTED_ITEMS)), Mention("cut_postprocessing", "True")


def with_outputs_changed(stage: Stage, options: OutputOptions) -> tuple[Stage, list[str]]:
    """Cut and pad as asked. Return the stage after that, and why any of it was not done."""
    _refuse_another_length(stage.graph, options.max_items)
    edits: list[Edit] = [CutPostprocessing()] if options.cut_postprocessing else []
    edits += [PadOutputs(options.max_items)] if options.max_items else []
    reasons = []
    for edit in edits:
        following = _after(stage, edit) if _open_outputs(stage.graph) else stage
        if isinstance(following, Stage):
            stage = following
        else:
            reasons.append(following)
    return stage, reasons


def offers(stage: Stage, options: OutputOptions) -> Iterator[tuple[Mention, Stage]]:
    """Yield each option that was not given and that can be applied, with the stage that it leads to."""
    unasked = {_PADDING: PadOutputs(_SUGGESTED_ITEMS), _CUT: CutPostprocessing()}
    for option, edit in unasked.items():
        if not getattr(options, option.name) and _open_outputs(stage.graph):
            following = _after(stage, edit)
            if isinstance(following, Stage):
                yield option, following


def advice_on(graph: Graph, options: list[Mention]) -> str:
    """Say what the options that were tried would do."""
    effects = {
        _PADDING: f"With {mention('max_items', _SUGGESTED_ITEMS)}, the graph pads to that length, and adds a count.",
        _CUT: f"With {mention('cut_postprocessing', True)}, it ends before its post-processing.",
    }
    return " ".join(
        [f"The length of {listing(_open_outputs(graph))} depends on the data.", *map(effects.__getitem__, options)]
    )


def _after(stage: Stage, edit: Edit) -> Stage | str:
    try:
        proposal = Proposal(str(edit), (edit,), stage.graph.apply(edit))
    except EditError as error:
        return f'The fix "{edit}" can\'t be made. {error.findings[0].message}'
    return stage.after(proposal.title, proposal, (), None)


def _open_outputs(graph: Graph) -> list[str]:
    return [name for table in ir_of(graph).lookup(open_tables) for name in table.axes]


def _refuse_another_length(graph: Graph, max_items: int | None) -> None:
    for step in read_steps(processing_of(graph)):
        if max_items and isinstance(step, Padding) and step.max_items != max_items and not _open_outputs(graph):
            message = f"These outputs are padded to {step.max_items:,} already. Start from the graph before that step."
            raise InputError(message, code="inapplicable-option")
