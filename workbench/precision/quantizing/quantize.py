"""`quantize`: from a graph and real inputs to the most quantized graph that meets a tolerance."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from workbench.comparison.accuracy.goal import USUAL_DROP, GivenMetric, Goal, largest_error
from workbench.comparison.compare import required_baseline
from workbench.errors import InputError, listing
from workbench.files import StrPath
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph
from workbench.inputs.batches import Batch
from workbench.inputs.parsing import parse_list
from workbench.inputs.tensors import is_float
from workbench.loading.graph_files import as_graph
from workbench.number_formats import INT8, QUANTIZED_FORMATS, quantized_format_named
from workbench.precision.mixed_precision import PINNED_BY_USER, KeepReason
from workbench.precision.quantizing.result import Judge, Quantized, chosen_layers
from workbench.precision.quantizing.search import NEW_INPUTS, Choice, search, strain
from workbench.precision.quantizing.sensitivity import Sensitivity, measure_sensitivity
from workbench.precision.quantizing.study import Run, Study
from workbench.precision.quantizing.switchboard import RESIDUALS
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, stream_batches

_ENOUGH_BATCHES = 8
_MANY_CLASSES, _LARGE_OFFSET = 100, 2


def quantize(
    graph: Graph | StrPath,
    inputs: GivenInputs | None = None,
    *,
    dtype: str = INT8.short,
    tolerance: float | None = None,
    metric: GivenMetric = None,
    keep: Sequence[str] = (),
) -> Quantized:
    """Quantize a graph's layers for TensorRT, and leave out as little work as the tolerance allows.

    Args:
        graph: A graph in fp32, or an ONNX file.
        inputs: Real inputs, as for `compare`. The scales are measured on them, so give 8 or more varied batches.
        dtype: ``int8``, ``fp8``, or ``int4``, which is for weights only.
        tolerance: The relative L2 error that each output may have: by default 0.05, and for int4 0.15. With a metric,
            the drop that it may have, by default 0.01.
        metric: A function, or ``top1``, ``accuracy``, ``cosine``, ``mask_iou`` or ``detections``. See `compare`.
        keep: Layers that stay in floats in any case: names, globs, ``op:TYPE`` or ``module:PATH``.
    """
    form = quantized_format_named(str(dtype))
    if form is None:
        message = f"dtype must be one of {listing(QUANTIZED_FORMATS)}, not {dtype!r}. For fp16, use find_precision."
        raise InputError(message, code="bad-option")
    usual = form.tolerance if metric is None else USUAL_DROP
    study = Study(as_graph(graph, "quantize"), form, Goal(usual if tolerance is None else tolerance, metric))
    kept = dict.fromkeys(chosen_layers(study, parse_list(keep) if isinstance(keep, str) else keep), PINNED_BY_USER)
    study.calibrate(_batches(study.source, inputs))
    with study.switchable() as run_with:
        sensitivity = measure_sensitivity(study, run_with)
        choice, held_back = _choose(study, [item for name, item in sensitivity.items() if name not in kept], run_with)
    has_residuals = sensitivity.pop(RESIDUALS, None) is None or RESIDUALS in choice
    left_out = {name: _reason(item) for name, item in sensitivity.items() if name not in choice}
    findings = (*_about_inputs(study, held_back, are_made_up=inputs is None), *_about_offsets(study))
    return Judge(study, sensitivity, findings, inputs, has_residuals).result(left_out | kept, held_back)


def _batches(graph: Graph, inputs: GivenInputs | None) -> Iterable[Batch]:
    runner = runner_for(graph)
    if inputs is not None:
        return stream_batches(inputs, runner, runner)
    return [trial.batch for trial in required_baseline(runner, runner, None).trials if not trial.batch.needs_fp32]


def _choose(
    study: Study, layers: Sequence[Sensitivity], run_with: Callable[[Collection[str]], Run]
) -> tuple[Choice, float | None]:
    """Choose without the held-back batches, to see how a choice does on new inputs, and then mend it with them."""
    indices = range(len(study.trials))
    seen, held_back = indices[: study.seen], indices[study.seen :]

    def strain_on(some: range) -> Callable[[Choice], float]:
        return lambda choice: strain(study.goal, study.figures(choice, some, run_with(choice)))

    choice = search(layers, strain_on(seen)) if layers else Choice()
    if not (held_back and choice):
        return choice, None
    error = largest_error(study.figures(choice, held_back, run_with(choice)))
    return search(layers, strain_on(indices), start=choice), error


def _reason(item: Sensitivity) -> KeepReason:
    about = "about " if item.is_estimate else ""
    message = (
        f"Quantizing it alone gives an error of {about}{item.error:.2g}, for {item.share:.1%} of the multiply-adds."
    )
    return KeepReason(message, "kept-in-fp32")


def _about_offsets(study: Study) -> Iterator[Finding]:
    """Warn of an output such as GPT-2's logits, whose norm is mostly a constant that a softmax ignores."""
    for name, array in study.trials[0].expected.items():
        if study.goal.metric is None and is_float(array) and array.size and array.shape[-1:] >= (_MANY_CLASSES,):
            offset, spread = np.abs(array.mean(-1)).mean(), array.std(-1).mean()
            if offset > _LARGE_OFFSET * spread > 0:
                message = (
                    f"The values of {name} share an offset of {offset / spread:.0f} times their spread, so a small "
                    "relative L2 error can still change which of them is highest."
                )
                fix = f"If they are scores, judge with {mention('metric', 'top1')}."
                yield Finding("precision", message, fix=fix, code="offset-hides-error")


def _about_inputs(study: Study, held_back_error: float | None, *, are_made_up: bool) -> Iterator[Finding]:
    fix = f"Give {_ENOUGH_BATCHES} or more batches of real inputs, as varied as the model will meet."
    if are_made_up:
        message = (
            "The scales were measured on made-up inputs, so real ones may be clipped, and have a far larger error."
        )
        yield Finding("precision", message, fix=fix, code="few-inputs")
    elif len(study.trials) < _ENOUGH_BATCHES:
        batches = "1 distinct batch" if len(study.trials) == 1 else f"{len(study.trials)} distinct batches"
        message = f"Only {batches} of inputs: too few to show every range, or how the error varies."
        yield Finding("precision", message, fix=fix, code="few-inputs")
    if study.goal.metric is None and (held_back_error or 0) > NEW_INPUTS * study.goal.tolerance:
        message = (
            f"A choice made without the last quarter of the batches was off by {held_back_error:.2g} on those. The "
            "final choice allows for them, but your inputs vary so much that it may fail on new ones too."
        )
        yield Finding("precision", message, fix="Give more batches, in a shuffled order.", code="inputs-vary")
