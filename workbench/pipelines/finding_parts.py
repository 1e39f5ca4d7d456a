"""From a source and options to the task whose parts are converted."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from workbench.errors import InputError, listing
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph
from workbench.inputs.parsing import parse_list
from workbench.loading.addresses import parse_address
from workbench.loading.load import load
from workbench.models.arrays import to_tensor
from workbench.models.model import Model, caller_of
from workbench.models.signature import parameters_of
from workbench.models.sources.factories import import_named, own_code_for
from workbench.models.sources.pretrained import load_diffusion_pipeline
from workbench.models.state_guard import model_lock
from workbench.options.parts import PartsOptions
from workbench.pipelines.generating.task import generating_task
from workbench.pipelines.plans import Task
from workbench.pipelines.recorded import diffusion
from workbench.pipelines.recorded.sites import modules_in, site_at
from workbench.pipelines.recorded.task import RecordedTask
from workbench.pipelines.whole_inputs import batches_for


def task_for(source: Any, options: PartsOptions, loading: Mapping[str, Any]) -> Task:
    """Load a source, and find its parts."""
    loaded = _load(source, loading)
    model = loaded if isinstance(loaded, Model) else None
    whole = model.module if model else loaded
    paths = parse_list(options.parts) if isinstance(options.parts, str) else list(options.parts or ())
    if not all(isinstance(path, str) for path in paths):
        raise InputError("parts takes names, such as 'encoder' or 'vae.decode'.", code="wrong-argument-type")
    if model and not paths and options.call is None and _can_generate(whole):
        return generating_task(model, options.inputs, options.max_context)
    if options.max_context is not None:
        message = "max_context is for a model of transformers that generates. Other parts get the sizes that they meet."
        raise InputError(message, code="inapplicable-option")
    name = model.name if model else type(whole).__name__
    is_diffusion = diffusion.is_diffusion_pipeline(whole)
    if not (paths or is_diffusion):
        fix = f"Name them with {mention('parts')}. Its modules are: {listing(modules_in(whole)) or 'none'}."
        raise InputError(Finding("input", f"The parts of {name} are not known.", fix=fix, code="no-parts"))
    sites = [site_at(whole, path.strip()) for path in dict.fromkeys(paths or diffusion.usual_parts(whole))]
    task = RecordedTask(name, whole, sites, _call_for(whole, model, options), are_named=bool(paths))
    task.findings = model.findings if model else ()
    return task


def _load(source: Any, options: Mapping[str, Any]) -> Any:
    """Return a `Model`, or any other object that holds modules."""
    address = parse_address(source) if isinstance(source, str | os.PathLike) else None
    holder = None
    if address and address.kind in ("hf", "folder") and "subfolder" not in options:
        place = Path(address.place) if address.kind == "folder" else address.place
        holder = load_diffusion_pipeline(place, trust=options.get("trust", False))
    elif not (address or isinstance(source, Model | type) or hasattr(source, "forward")) and modules_in(source):
        holder = source
    unused = sorted(options.keys() - ({"trust"} if holder is not None else options.keys() - {"cache", "outputs"}))
    if unused:
        raise InputError(f"{listing(unused)} can't apply to the parts of this model.", code="inapplicable-option")
    loaded = load(source, **options) if holder is None else holder
    if isinstance(loaded, Graph):
        raise InputError(f"{loaded.name} is one ONNX graph already; parts come from PyTorch.", code="no-parts")
    return loaded


def _can_generate(module: Any) -> bool:
    return hasattr(module, "main_input_name") and bool(module.can_generate())


def _call_for(whole: Any, model: Model | None, options: PartsOptions) -> Callable[[], Any]:
    if options.call is not None:
        if options.inputs is not None:
            raise InputError("inputs can't apply beside a call, which brings its own.", code="inapplicable-option")
        function = _imported(options.call) if isinstance(options.call, str) else options.call
        if not callable(function):
            raise InputError(f"call takes a function, not a {type(function).__name__}.", code="wrong-argument-type")
        return (lambda: function(whole)) if parameters_of(function) else function
    if diffusion.is_diffusion_pipeline(whole):
        return diffusion.usual_call(whole, options.inputs)
    if model is None or caller_of(model).example is None:
        message = (
            f"Nothing says how the model is used. Give {mention('call')}, or {mention('example')} for one forward."
        )
        raise InputError(message, code="needs-example")
    caller = caller_of(model)
    if options.inputs is None:
        return lambda: caller.call_bare(caller.fresh_tensors())
    batches = batches_for(model, options.inputs)
    return lambda: [
        caller.call_bare({name: to_tensor(array).to(caller.device) for name, array in batch.arrays.items()})
        for batch in batches
    ]


def _imported(text: str) -> Any:
    address = parse_address(text)
    if address.kind != "factory":
        raise InputError(f"call takes a function, such as net.py:generate, not {text!r}.", code="bad-option")
    place, _, attribute = address.place.rpartition(":")
    with model_lock:
        own_code = own_code_for(place)
        with own_code.active():
            return import_named(place, attribute, own_code)
