"""`bundle`: writing a kit."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import xxhash

from workbench.engines.profiles import holds_sizes
from workbench.engines.records import hash_file
from workbench.errors import InputError
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.graphs.graph import Graph, graph_outputs
from workbench.graphs.io.onnx_outputs import onnx_outputs
from workbench.inputs.array_files import write_arrays
from workbench.inputs.tensors import TensorInfo
from workbench.kits import triton
from workbench.kits.expectations import Expectations, expectations
from workbench.kits.settings import FORMAT, KitPlan, plan_kit
from workbench.loading.pipeline_file import PipelineFile, is_pipeline
from workbench.runners.outputs_file import saved_run_output
from workbench.sampling.batches import GivenInputs
from workbench.saving.rule import Output, check_outputs, unless, written_with
from workbench.saving.transaction import replacing, saving

_WORKER = "workbench.engines.worker"
_CONFIG = "triton/model/config.pbtxt"
# Each file that is copied as it is, with the package and the name that it has here.
_COPIES = {
    "check.py": ("workbench.kits", "check.py"),
    "infer.py": (_WORKER, "infer.py"),
    "cuda_driver.py": (_WORKER, "cuda_driver.py"),
    "README.md": ("workbench.kits", "readme.txt"),
}


def bundle(
    source: Graph | StrPath,
    folder: StrPath,
    *,
    inputs: GivenInputs | None = None,
    reference: Any = None,
    overwrite: bool = False,
    **settings: Any,
) -> Path:
    """Write a kit: a folder whose check.py builds, runs, compares and times a graph on a machine with a GPU.

    Args:
        source: A graph, an ONNX file, or the folder of ``workbench convert``. Each part of a pipeline gets a kit in a
            subfolder.
        folder: Where to write it.
        inputs: As for `compare`. By default generated ones, the first at the profile's usual shapes.
        reference: What computes the expected outputs, such as the PyTorch model. By default the graph itself.
        overwrite: Replace files that are not from an earlier kit too.
        **settings: The settings of `build` that shape an engine. By default those of the engine beside the file.
    """
    write_kits(source, as_path(folder), inputs, reference, settings, overwrite=overwrite)
    return as_path(folder)


def write_kits(
    source: Graph | StrPath,
    folder: Path,
    inputs: GivenInputs | None,
    reference: Any,
    settings: Mapping[str, Any],
    *,
    overwrite: bool,
) -> dict[Path, tuple[KitPlan, Expectations]]:
    """Do as `bundle` does, and return what went into each kit."""
    if not (isinstance(source, str | Path) and is_pipeline(as_path(source))):
        return {folder: _write_kit(source, folder, inputs, reference, settings, overwrite=overwrite)}
    if inputs is not None or reference is not None or settings.get("shapes"):
        message = "Inputs, a reference and shapes are for one graph. To give them, name the ONNX file of one part."
        raise InputError(message, code="inapplicable-option")
    parts = PipelineFile.read(as_path(source)).shapes_by_graph(as_path(source))
    for file in parts:
        check_outputs(kit_outputs(folder / file.stem), overwrite=overwrite)
    kits = {}
    for file, shapes in parts.items():
        own = {**settings, "shapes": shapes}
        kits[folder / file.stem] = _write_kit(file, folder / file.stem, None, None, own, overwrite=overwrite)
    return kits


def _write_kit(
    source: Graph | StrPath,
    folder: Path,
    inputs: GivenInputs | None,
    reference: Any,
    settings: Mapping[str, Any],
    *,
    overwrite: bool,
) -> tuple[KitPlan, Expectations]:
    check_outputs(kit_outputs(folder), overwrite=overwrite)  # before the slow part
    plan = plan_kit(source, settings, inputs)
    expected = expectations(plan.graph, reference, inputs, plan.profiles)
    texts = {name: _copy_of(*place) for name, place in _COPIES.items()} | {_CONFIG: _triton_config(plan, expected)}
    contents = {name: text.encode() for name, text in texts.items()}
    hashes = {name: xxhash.xxh3_128_hexdigest(content) for name, content in contents.items()}
    *outputs, config = kit_outputs(folder, plan.graph)
    with saving(outputs, overwrite=overwrite) as transaction:
        plan.graph.save(folder / "model.onnx")
        transaction.scratch_for(folder / "kit.json").write_text(plan.as_json(expected, hashes), "utf-8")
        expected.write(transaction.scratch_for(folder / "expected.npz"))
        write_arrays(transaction.scratch_for(folder / "inputs.npz"), expected.runs[0].inputs)
        for name in _COPIES:
            transaction.scratch_for(folder / name).write_bytes(contents[name])
        with replacing(config, overwrite=overwrite) as scratch:
            scratch.write_bytes(contents[_CONFIG])
            (config.path.parent / "1").mkdir(exist_ok=True)
    return dataclasses.replace(plan, findings=[*plan.findings, *_stale_files(folder)]), expected


def kit_outputs(folder: Path, graph: Graph | None = None) -> list[Output]:
    """List a kit's files, with Triton's config last. Whether there is a weights file is known only with the graph."""
    path = folder / "model.onnx"
    model, *weights = graph_outputs(graph, path) if graph else onnx_outputs(path, has_weights_file=False)
    description = Output(folder / "kit.json", FORMAT.objection)
    data = [model, saved_run_output(folder / "expected.npz"), Output(folder / "inputs.npz", lambda _: None)]

    def is_unchanged(path: Path) -> bool:
        return description.path.is_file() and hash_file(path).encode() in description.path.read_bytes()

    texts = [Output(folder / name, unless(is_unchanged, "as a kit has written it")) for name in (*_COPIES, _CONFIG)]
    return [description, *(written_with(item, [description], "from an earlier kit") for item in data), *weights, *texts]


def _copy_of(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text("utf-8").replace(f"from {_WORKER}.", "from ")


def _stale_files(folder: Path) -> Iterator[Finding]:
    for path in (folder / "result.npz", folder / "triton/model/1/model.plan"):
        if path.exists():
            yield Finding("build", f"{path} is left from an earlier kit.", code="stale-engine")


def _triton_config(plan: KitPlan, expected: Expectations) -> str:
    inputs = plan.graph.inputs
    sizes = {
        item.name
        for item in inputs
        for ranges in plan.profiles
        if item.name in ranges and holds_sizes(item, ranges[item.name])
    }
    return triton.triton_config(inputs, list(_outputs(plan.graph, expected)), sizes, len(plan.profiles))


def _outputs(graph: Graph, expected: Expectations) -> Iterator[TensorInfo]:
    """Describe the outputs. A declared size counts only if the runs bear it out."""
    for tensor in graph.outputs:
        seen = [run.outputs[tensor.name].shape for run in expected.runs if tensor.name in run.outputs]
        if not seen:
            yield tensor
            continue
        declared = tensor.shape if tensor.shape and len(tensor.shape) == len(seen[0]) else (None,) * len(seen[0])
        axes = zip(declared, *seen, strict=False)
        yield dataclasses.replace(tensor, shape=tuple(size if {size} == set(real) else None for size, *real in axes))
