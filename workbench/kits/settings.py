"""Where a kit's graph and settings come from, and kit.json, which check.py reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from workbench.comparison.tolerances import elementwise_tolerance
from workbench.engines.explaining.build_errors import only_rtx_refuses
from workbench.engines.installation import why_no_tensorrt
from workbench.engines.layers import node_precisions
from workbench.engines.profiles import Profiles, profiles_for, with_ranks
from workbench.engines.records import Record, hash_graph, record_path
from workbench.engines.trials import try_quickly
from workbench.engines.wider_integers import with_wider_integers
from workbench.errors import InputError, LoadError, suggest
from workbench.file_formats import FileFormat
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.graphs.formats.quantization import allowed_error, quantized_formats
from workbench.graphs.graph import Graph, GraphMetadata, ir_of, metadata_of
from workbench.kits.expectations import Expectations
from workbench.loading.graph_files import as_graph
from workbench.number_formats import FP16, FP32, FP64, least_precise, precision_label
from workbench.options.build import BuildSettings, EngineSettings
from workbench.options.checking import as_json
from workbench.options.definition import options_of
from workbench.options.shape_ranges import Profile
from workbench.runners.runner import aliases
from workbench.runners.selection import runner_for
from workbench.sampling.batches import GivenInputs, given_batches

FORMAT = FileFormat("onnx-workbench kit", 1, "description of a kit")
_SETTINGS = tuple(options_of(EngineSettings))
_SETTINGS_KEY = "onnx-workbench.build"  # in an ONNX model's metadata
_SETTINGS_READER = pydantic.TypeAdapter(dict[str, Any])
_EXCHANGED = (FP64.name, FP32.name, FP16.name, "int64", "int32", "int8", "uint8", "bool")


@dataclass(frozen=True)
class KitPlan:
    """The ``graph`` as TensorRT gets it, its ``settings`` and ``profiles``, and ``findings`` on their choice."""

    graph: Graph
    settings: BuildSettings
    profiles: list[Profile]
    findings: list[Finding]

    def as_json(self, expected: Expectations, hashes: Mapping[str, str]) -> str:
        """Write kit.json. The ``hashes`` are of the files that people may edit."""
        settings, dtypes = as_json(BuildSettings, self.settings), set(ir_of(self.graph).float_types)
        if FP64.name in dtypes:  # which TensorRT lacks
            dtypes = dtypes - {FP64.name} | {FP32.name}
        allowed = ir_of(self.graph).lookup(allowed_error)
        precision = precision_label(dtypes, ir_of(self.graph).lookup(quantized_formats))

        def rounding(label: str, own: set[str]) -> dict[str, Any]:
            tolerance = least_precise(*own, *expected.index.dtypes).tolerance
            tolerance = max(tolerance, elementwise_tolerance(allowed or 0, FP32.name))
            return {"precision": label, "dtypes": sorted(own), "tolerance": tolerance, "allowed_error": allowed}

        plain = rounding(precision, dtypes)
        has_fp32 = FP32.name in dtypes
        content = {
            "format": FORMAT.name,
            "version": FORMAT.version,
            **{name: settings[name] for name in _SETTINGS},
            "shapes": self.profiles,
            "profile_of_run": [run.profile for run in expected.runs],
            "without_tf32": plain,
            "with_tf32": rounding(f"{precision} with TF32", dtypes | {FP16.name}) if has_fp32 else plain,
            "doubt": expected.doubt,
            "hashes": hashes,
            "precisions": node_precisions(self.graph),
        }
        return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in content.items()) + "\n}\n"


def plan_kit(source: Graph | StrPath, given: Mapping[str, Any], inputs: GivenInputs | None) -> KitPlan:
    """Open the graph, and choose its settings: the given ones, then those of its engine, then the defaults."""
    _check_names(given)
    file = None if isinstance(source, Graph) else _graph_file(source)
    graph = as_graph(file or source, "bundle")
    record = _record_beside(file, graph)
    stored = _settings_in(record) if record else unbuilt_settings(graph)
    settings = BuildSettings(**stored | {name: value for name, value in given.items() if value is not None})
    graph = with_wider_integers(with_ranks(graph, settings.shapes))
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.dtype not in _EXCHANGED:
            message = f"A kit can't exchange {tensor} with an engine. Cast it inside the graph."
            raise InputError(message, code="unsupported-input")
    profiles = profiles_for(_with_example(graph, inputs), settings.shapes)
    refusals = [] if record and not given else _refusals(graph, settings, profiles)
    return KitPlan(graph, settings, profiles.complete, [*refusals, *profiles.findings])


def _with_example(graph: Graph, inputs: GivenInputs | None) -> Graph:
    """Make the largest of some inputs the graph's example, so that proposed ranges lie around it."""
    if inputs is None:
        return graph
    runner = runner_for(graph)
    batches = given_batches(inputs, runner, runner, aliases({}, metadata_of(graph).former_names))
    largest = max(batches, key=lambda batch: sum(array.size for array in batch.arrays.values()))
    return Graph(ir_of(graph), graph.name, metadata=GraphMetadata(batches=(largest,)))


def _refusals(graph: Graph, settings: BuildSettings, profiles: Profiles) -> list[Finding]:
    """Try a build here, to save a journey. It also narrows a proposed range that doesn't fit the graph."""
    if why_no_tensorrt():
        return []
    failures = try_quickly(graph, BuildSettings(targets=tuple(set(settings.targets) - {"current"})), profiles)
    for failure in failures:
        if failure.code in ("setting-refused", "profile-mismatch"):
            raise InputError(failure)
    return [failure for failure in failures if settings.builder == "rtx" or not only_rtx_refuses(failure)]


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


def _record_beside(file: Path | None, graph: Graph) -> Record | None:
    """Read the record of the engine beside a file, if that was built from this graph."""
    engine = file.with_suffix(".engine") if file else None
    record = Record.read(engine) if engine and record_path(engine).is_file() else None
    return record if record and record.model_hash == hash_graph(graph) else None


def _settings_in(record: Record) -> dict[str, Any]:
    settings = {name: record.settings[name] for name in _SETTINGS if name in record.settings}
    return settings | {"shapes": list(record.shapes)}


def with_unbuilt_settings(graph: Graph, settings: BuildSettings) -> Graph:
    """Note the settings in a graph that gets no engine here, whose record would hold them for a kit."""
    chosen, defaults = (as_json(BuildSettings, item) for item in (settings, BuildSettings()))
    changed = {name: chosen[name] for name in _SETTINGS if chosen[name] != defaults[name]}
    if not changed:
        return graph
    model = ir_of(graph).editable_copy()
    model.metadata_props[_SETTINGS_KEY] = json.dumps(changed)
    return Graph(model, graph.name, graph.findings, metadata_of(graph))


def unbuilt_settings(graph: Graph) -> dict[str, Any]:
    """Read what `with_unbuilt_settings` has noted."""
    try:
        noted = _SETTINGS_READER.validate_json(ir_of(graph).model.metadata_props.get(_SETTINGS_KEY, "{}"))
    except pydantic.ValidationError as error:
        raise LoadError(f"The build settings in {graph.name} are damaged.", code="damaged-file") from error
    return {name: noted[name] for name in _SETTINGS if name in noted}
