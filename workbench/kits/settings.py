"""Where a kit's graph and settings come from, and kit.json, which check.py reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.engines.installation import why_no_tensorrt
from workbench.engines.layers import node_precisions
from workbench.engines.profiles import profiles_for, with_ranks
from workbench.engines.records import Record, hash_graph, record_path
from workbench.engines.trials import try_quickly
from workbench.engines.wider_integers import with_wider_integers
from workbench.errors import InputError, LoadError, suggest
from workbench.file_formats import FileFormat
from workbench.files import StrPath, as_path
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph, ir_of
from workbench.kits.expectations import Expectations
from workbench.loading.graph_files import as_graph
from workbench.number_formats import FP16, FP32, FP64, least_precise, precision_label
from workbench.options.build import BuildSettings, EngineSettings
from workbench.options.checking import as_json
from workbench.options.definition import options_of
from workbench.options.shape_ranges import Profile

FORMAT = FileFormat("onnx-workbench kit", 1, "description of a kit")
_SETTINGS = tuple(options_of(EngineSettings))
_EXCHANGED = (FP64.name, FP32.name, FP16.name, "int64", "int32", "int8", "uint8", "bool")


@dataclass(frozen=True)
class KitPlan:
    """The ``graph`` as TensorRT gets it, its ``settings`` and ``profiles``, and ``findings`` on their choice."""

    graph: Graph
    settings: BuildSettings
    profiles: list[Profile]
    findings: list[Finding]

    def as_json(self, expected: Expectations) -> str:
        """Write kit.json."""
        settings, dtypes = as_json(BuildSettings, self.settings), set(ir_of(self.graph).float_types)
        precision = precision_label(dtypes)

        def rounding(label: str, own: set[str]) -> dict[str, Any]:
            tolerance = least_precise(*own, *expected.index.dtypes).tolerance
            return {"precision": label, "dtypes": sorted(own), "tolerance": tolerance}

        plain = rounding(precision, dtypes)
        has_fp32 = not dtypes.isdisjoint({FP32.name, FP64.name})
        content = {
            "format": FORMAT.name,
            "version": FORMAT.version,
            **{name: settings[name] for name in _SETTINGS},
            "shapes": self.profiles,
            "profile_of_run": [run.profile for run in expected.runs],
            "without_tf32": plain,
            "with_tf32": rounding(f"{precision} with TF32", dtypes | {FP16.name}) if has_fp32 else plain,
            "doubt": expected.doubt,
            "precisions": node_precisions(self.graph),
        }
        return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in content.items()) + "\n}\n"


def plan_kit(source: Graph | StrPath, given: Mapping[str, Any]) -> KitPlan:
    """Open the graph, and choose its settings: the given ones, then those of its engine, then the defaults."""
    _check_names(given)
    file = None if isinstance(source, Graph) else _graph_file(source)
    graph = as_graph(file or source, "bundle")
    recorded, findings = _recorded_settings(
        graph, file, is_conversion=file is not None and file != as_path(str(source))
    )
    settings = BuildSettings(**recorded | {name: value for name, value in given.items() if value is not None})
    graph = with_wider_integers(with_ranks(graph, settings.shapes))
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.dtype not in _EXCHANGED:
            message = f"A kit can't exchange {tensor} with an engine. Cast it inside the graph."
            raise InputError(message, code="unsupported-input")
    profiles = profiles_for(graph, settings.shapes)
    if profiles.findings and not why_no_tensorrt():
        try_quickly(graph, BuildSettings(), profiles)  # it narrows a proposed range that doesn't fit the graph
    return KitPlan(graph, settings, profiles.complete, [*findings, *profiles.findings])


def _check_names(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name == "plugins" and value:
            message = "A plugin library is made for one machine, so name it there: python check.py --plugin FILE."
            raise InputError(message, code="inapplicable-option")
        if name not in (*_SETTINGS, "plugins"):
            raise InputError(f"A kit has no setting {name!r}. {suggest(name, _SETTINGS)}", code="unknown-name")


def _graph_file(source: StrPath) -> Path | None:
    """Return the ONNX file that a path or a conversion's folder stands for. Other sources have none."""
    path = as_path(source) if isinstance(source, str | Path) else None
    if path is None or not path.is_dir():
        return path if path and path.is_file() else None
    if not (path / "model.onnx").is_file():
        raise LoadError(f"{path} holds no model.onnx; `workbench convert` writes such a folder.", code="missing-file")
    return path / "model.onnx"


def _recorded_settings(graph: Graph, file: Path | None, *, is_conversion: bool) -> tuple[dict[str, Any], list[Finding]]:
    """Read the settings of the engine beside a file, if that was built from this graph."""
    engine = file.with_suffix(".engine") if file else None
    record = Record.read(engine) if engine and record_path(engine).is_file() else None
    if record and record.model_hash == hash_graph(graph):
        settings = {name: record.settings[name] for name in _SETTINGS if name in record.settings}
        return settings | {"shapes": list(record.shapes)}, []
    if not record and not is_conversion:
        return {}, []
    reason = "The engine there is of another graph" if record else "The folder has no engine"
    message = f"{reason}, so the kit has only the settings that were given now, such as {mention('shapes')}."
    return {}, [Finding("build", message, code="setting-ignored")]
