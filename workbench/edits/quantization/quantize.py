"""The edit that quantizes a graph with the scales of a calibration."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import pydantic

from workbench.display import count
from workbench.edits.arguments.types import Names
from workbench.edits.edit import Edit, edit
from workbench.edits.opsets import ConvertOpset
from workbench.edits.precision.convert import make_ready
from workbench.edits.quantization.calibration import Site, as_calibration, hash_of
from workbench.edits.quantization.layers import Layer, find_layers
from workbench.edits.quantization.rewriting import Rewriter
from workbench.errors import EditError, listing
from workbench.graphs.draft import Change, Draft
from workbench.graphs.formats.quantization import ERROR_KEY, quantized_formats
from workbench.graphs.operators import opset_of
from workbench.number_formats import QUANTIZED_FORMATS, QuantizedFormat, quantized_format_named


def _format_name(given: Any) -> str:
    form = quantized_format_named(str(given))
    if form is None:
        raise ValueError(f"it must be one of {listing(QUANTIZED_FORMATS)}")
    return form.short


@edit
class Quantize(Edit):
    """Quantize the layers with weights. `wb.quantize` measures the scales, and returns this edit as ``.edit``.

    Attributes:
        dtype: ``int8``, ``fp8`` or ``int4``.
        calibration: The scales of the activations. Those of the weights follow from the weights.
        keep: The layers that are left out.
        residuals: Whether the residual connection that is added to a quantized convolution is quantized too.
        error: The relative L2 error that a comparison with the original allows by default.
    """

    dtype: Annotated[str, pydantic.PlainValidator(_format_name)]
    calibration: Annotated[Any, pydantic.PlainValidator(as_calibration)]
    _: KW_ONLY
    keep: Names = ()
    residuals: bool = True
    error: pydantic.NonNegativeFloat | None = None

    def __str__(self) -> str:
        title = f"Quantize to {self.dtype}"
        return f"{title}, leaving out {count(len(self.keep), 'layer')}" if self.keep else title

    def _change(self, draft: Draft) -> None:
        form = QUANTIZED_FORMATS[self.dtype]
        prepare(draft, form)
        layers, obstacles = find_layers(draft.model, form)
        for site in self.calibration.sites:
            _check_fit(site, [layers[name] for name in site.layers if name in layers and name not in obstacles])
        calibrated = {name: layers[name] for name in self.calibration.layers}
        if hash_of(calibrated.values()) != self.calibration.weights:
            message = "These scales were measured with other weights, so they may clip values or waste levels."
            draft.remark(message, fix="Call wb.quantize again on this graph.", code="stale-scales")
        kept = {node.name for query in self.keep for node in draft.nodes(query)}
        chosen = {name: layer for name, layer in calibrated.items() if name not in kept}
        Rewriter(draft, form, self.calibration).rewrite(chosen, residuals=self.residuals)
        draft.shapes_are_fresh = False
        draft.apply(AcceptError(self.error))
        if self.calibration.batches:
            original_names = {old: new for new, old in draft.former_names.items()}
            draft.batches = tuple(batch.renamed(original_names) for batch in self.calibration.batches)


@dataclass(frozen=True)
class AcceptError(Change):
    """Notes in a graph the relative L2 ``error`` that its quantization was accepted with."""

    error: float | None

    def _change(self, draft: Draft) -> None:
        if self.error:
            draft.model.metadata_props[ERROR_KEY] = str(self.error)


def prepare(draft: Draft, form: QuantizedFormat) -> None:
    """Make a draft ready for a format, or raise EditError if it is quantized already."""
    present = quantized_formats(draft.model)
    if present:
        message = f"This graph is quantized to {listing(sorted(present))} already. Start from the one in floats."
        raise EditError(message, code="edit-not-applicable")
    make_ready(draft)
    if opset_of(draft.model) < form.opset:
        draft.apply(ConvertOpset(form.opset))
        draft.shapes_were_fresh = False
        make_ready(draft)


def _check_fit(site: Site, layers: list[Layer]) -> None:
    vectors = [vector for vector in (site.mean, site.rounded_mean, site.shift, site.smoothing) if vector is not None]
    widths = {*map(len, vectors), *(layer.groups * layer.shape[1 - layer.output_axis] for layer in layers)}
    is_positive = site.smoothing is None or (site.smoothing > 0).all()
    if (
        len(layers) < len(site.layers)
        or len(widths) > 1
        or len({layer.source for layer in layers}) > 1
        or not is_positive
    ):
        message = f"The scales for {listing(site.layers, 3)} don't fit this graph. Call wb.quantize again on it."
        raise EditError(message, code="edit-not-applicable")
