"""Exporting to TorchScript and .pt2. The file is saved and reloaded before it is compared with the model."""

from __future__ import annotations

import dataclasses
import functools
import io
import pickletools
import re
import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from workbench import jobs
from workbench.comparison.comparison import Comparison
from workbench.display import card, file_size
from workbench.errors import ExportError, finding_from
from workbench.exporting.checking.capture_limits import CaptureLimits, limits_of_program, limits_of_trace
from workbench.exporting.checking.verification import Verifier, warn_if_inconclusive, wrong_export_findings
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.exporting.workarounds.frozen_values import frozen_by_tracer
from workbench.file_kinds import FileKind, holds
from workbench.files import StrPath, as_path
from workbench.models.capture.context import capture_finding, capturing
from workbench.models.capture.flat_module import flat_module
from workbench.models.console_output import collected_output
from workbench.models.model import Model, caller_of, require_model
from workbench.models.torch_private import sizes_of_one_allowed
from workbench.options.export import ExportOptions, GivenAxes, GivenRanges
from workbench.runners.torch.programs import ProgramRunner
from workbench.sampling.batches import GivenInputs
from workbench.saving.rule import Output, unless
from workbench.saving.transaction import replacing
from workbench.source_lines import without_folders

_FOLDER = re.compile(rb"(?:[A-Za-z]:\\|/)[^\x00-\x1f\"<>|*?]*[/\\](?=[^/\\\x00-\x1f]+\.py)")

Inputs = tuple[torch.Tensor, ...]
Writer = Callable[[Model, Inputs, DynamicAxes, Path, bool], tuple[torch.nn.Module, CaptureLimits]]


class _Format(NamedTuple):
    kind: FileKind
    label: str
    write: Writer


@dataclass(frozen=True)
class ExportedFile:
    """A TorchScript or .pt2 file. It takes the model's inputs, and returns its outputs, as plain tensors in order.

    Attributes:
        path: Where it is.
        comparison: How the reloaded file compares with the model.
    """

    path: Path
    comparison: Comparison
    _runner: ProgramRunner = field(repr=False)

    def _repr_html_(self) -> str:
        return card(f"{self.path} ({file_size(self.path.stat().st_size)})") + self.comparison._repr_html_()


def export_torchscript(
    model: Model,
    path: StrPath,
    *,
    dynamic: GivenAxes = None,
    autocast: str | None = None,
    keep_paths: bool = False,
    overwrite: bool = False,
    inputs: GivenInputs | None = None,
    ranges: GivenRanges = None,
) -> ExportedFile:
    """Trace a model into a TorchScript file, which is kept only if it agrees with the model when it is reloaded.

    A trace takes any size. ``dynamic`` names the axes at whose other sizes it is checked. See `export` for the rest.
    ``overwrite`` replaces a file of another kind too, or one that the model was loaded from.
    """
    options = ExportOptions(dynamic=dynamic, autocast=autocast, inputs=inputs, ranges=ranges)
    return _export(_TORCHSCRIPT, model, path, options, keep_paths, overwrite)


def export_pt2(
    model: Model,
    path: StrPath,
    *,
    dynamic: GivenAxes = None,
    autocast: str | None = None,
    keep_paths: bool = False,
    overwrite: bool = False,
    inputs: GivenInputs | None = None,
    ranges: GivenRanges = None,
) -> ExportedFile:
    """Capture a model into a .pt2 file, which is kept only if it agrees with the model when it is reloaded.

    See `export_torchscript` for the options.
    """
    options = ExportOptions(dynamic=dynamic, autocast=autocast, inputs=inputs, ranges=ranges)
    return _export(_PT2, model, path, options, keep_paths, overwrite)


def _export(
    form: _Format, model: Model, path: StrPath, options: ExportOptions, keep_paths: bool, overwrite: bool
) -> ExportedFile:
    model = require_model(model, "export")
    path = as_path(path)
    axes = DynamicAxes.of(model, options.dynamic, {})
    output = Output(path, unless(functools.partial(holds, form.kind), form.kind.value), caller_of(model).files)
    with replacing(output, overwrite=overwrite) as scratch:
        verifier = Verifier.for_model(model, axes, options, {})
        jobs.report("Exporting")
        with verifier.explaining_failures():
            reloaded, limits = form.write(model, verifier.capture_inputs, axes, scratch, keep_paths)
        frozen_lines = frozen_by_tracer(model, verifier.capture_inputs, limits.suspects)
        verifier.add_trials_beyond(limits, has_data_branch=bool(frozen_lines))
        verifier.add_limits(frozen_lines)
        comparison = verifier.judge(ProgramRunner(reloaded, model, form.label))
        if comparison.verdict == "mismatch":
            suspects = [*verifier.size_suspects(comparison, limits.guards), *limits.suspects]
            raise ExportError(*wrong_export_findings(comparison, suspects), graph=reloaded)
    warn_if_inconclusive(comparison)
    return ExportedFile(path, comparison, ProgramRunner(reloaded, model, form.label))


def _write_torchscript(
    model: Model, inputs: Inputs, axes: DynamicAxes, path: Path, keep_paths: bool
) -> tuple[torch.nn.Module, CaptureLimits]:
    traced = io.BytesIO()  # torch's writer hides a full disk behind an error of its own
    with capturing(model) as log:
        try:
            torch.jit.save(torch.jit.trace(flat_module(model), inputs, check_trace=False), traced)
        except Exception as error:
            raise ExportError(
                finding_from(error, "export", "TorchScript can't trace the model", code="capture-failed")
            ) from error
    if keep_paths:
        path.write_bytes(traced.getbuffer())
    else:
        _write_without_folders(traced, path)
    traced.close()
    with collected_output(), path.open("rb") as saved:
        return torch.jit.load(saved), limits_of_trace(log.getvalue(), model, inputs, axes)


def _write_without_folders(traced: io.BytesIO, path: Path) -> None:
    """Copy a TorchScript file, with spaces for the folders in its debug records: the records hold offsets."""
    with zipfile.ZipFile(traced) as old, zipfile.ZipFile(path, "w") as new:
        for entry in old.infolist():
            with old.open(entry) as source, new.open(entry.filename, "w", force_zip64=True) as target:
                if entry.filename.endswith(".debug_pkl"):
                    target.write(_blanked(source.read()))
                else:
                    shutil.copyfileobj(source, target)


def _blanked(record: bytes) -> bytes:
    blanked = bytearray(record)
    for opcode, text, position in pickletools.genops(record):
        if opcode.name == "BINUNICODE" and position is not None:
            start = position + 5  # past the opcode and the four bytes of the length
            data = str(text).encode()
            blanked[start : start + len(data)] = _FOLDER.sub(lambda folder: b" " * len(folder[0]), data)
    return bytes(blanked)


def _write_pt2(
    model: Model, inputs: Inputs, axes: DynamicAxes, path: Path, keep_paths: bool
) -> tuple[torch.nn.Module, CaptureLimits]:
    shapes = [dict.fromkeys(axes.inputs.get(tensor.name, ()), torch.export.Dim.DYNAMIC) for tensor in model.inputs]
    saved = io.BytesIO()
    with capturing(model) as log, sizes_of_one_allowed():
        try:
            program = torch.export.export(flat_module(model), inputs, dynamic_shapes=shapes, strict=False)
            if not keep_paths:
                _remove_folders(program)
            torch.export.save(program, saved)
            saved.seek(0)
            reloaded = torch.export.load(saved).module()
            limits = limits_of_program(program, [item.name for item in model.inputs], axes)
        except Exception as error:
            raise ExportError(capture_finding(model, error, "export", log.getvalue())) from error
    path.write_bytes(saved.getbuffer())
    # The program tests its guards itself whenever it runs, so breaking one gives an error and no wrong result.
    return reloaded, dataclasses.replace(limits, guards=())


def _remove_folders(program: torch.export.ExportedProgram) -> None:
    """Remove this machine's folders from the stack traces of a program's nodes."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if node.meta.get("stack_trace"):
                node.meta["stack_trace"] = without_folders(node.meta["stack_trace"])


_TORCHSCRIPT = _Format(FileKind.TORCHSCRIPT, "TorchScript", _write_torchscript)
_PT2 = _Format(FileKind.PT2, "exported program", _write_pt2)
