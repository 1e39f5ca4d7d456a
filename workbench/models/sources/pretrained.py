"""Loading ``hf:ID`` and ``from_pretrained`` folders, for transformers, diffusers and timm."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import torch

from workbench.errors import LoadError, listing
from workbench.file_kinds import kind_of, refuse_lfs_pointer
from workbench.findings import Finding, mention
from workbench.logs import ignoring
from workbench.models.checkpoints.reader import weights_report
from workbench.models.console_output import collected_output
from workbench.models.load_errors import load_errors, optional_package
from workbench.models.signature import submodule_named
from workbench.models.sources.hub import fetch, files_in, onnx_files_in
from workbench.models.sources.source import Loaded
from workbench.models.sources.timm_models import load_timm

_PYTORCH_WEIGHTS = (".safetensors", ".bin")


class _LibraryResult(NamedTuple):
    """A module as its library loaded it, with the weights that the files lacked and those that were left over."""

    module: torch.nn.Module
    missing: Collection[str] = ()
    unused: Collection[str] = ()
    findings: tuple[Finding, ...] = ()


def load_pretrained(
    place: str | Path, *, subfolder: str | None, pretrained: bool, trust: bool, config: dict[str, Any]
) -> Loaded:
    """Load a folder, or a repository on the hub, as the class that its config names."""
    name = place.name if isinstance(place, Path) else f"hf:{place}"
    if subfolder:
        name += f"/{subfolder}"
    if isinstance(place, str) and place.count("/") > 1:
        raise LoadError(_why_no_repository(place), code="unsupported-source")
    stored = _read_json(place, subfolder, "config.json")
    if stored is None:
        causes = [Finding("load", _why_no_config(place, subfolder, name), code="unsupported-source")]
        if _read_json(place, None, "model_index.json"):
            fix = "Use wb.convert_parts, `workbench convert --parts`, or “A model in parts” in the widget."
            causes.append(Finding("load", "All its parts can be converted together.", fix=fix, code="has-parts"))
        raise LoadError(*causes)
    if isinstance(place, Path) and pretrained:
        for pattern in ("*.safetensors", "*model*.bin"):
            for file in (place / (subfolder or "")).glob(pattern):
                kind_of(file)  # raises a clear error for a Git LFS pointer or an empty file
    if "pretrained_cfg" in stored and "model_type" not in stored:
        address = f"local-dir:{place / (subfolder or '')}" if isinstance(place, Path) else f"hf-hub:{place}"
        return Loaded(load_timm(address, pretrained=pretrained, config=config).module, name)
    options = {"subfolder": subfolder, **config} if subfolder else config
    loader = _load_diffusers if "_class_name" in stored else _load_transformers
    try:
        with load_errors(f"Can't load {name}", code="library-failed"):
            result = loader(str(place), stored, options, pretrained, trust)
    except LoadError as error:
        advice = _only_onnx(place) if pretrained and isinstance(place, str) else None
        if advice:
            raise LoadError(advice, code="unsupported-source") from error
        raise
    missing = tuple(sorted(result.missing))
    findings = result.findings
    if pretrained:
        total = len(result.module.state_dict())
        findings = (weights_report(total - len(missing), total, name, sorted(result.unused)), *findings)
    return Loaded(result.module.eval(), name, missing=missing, findings=findings)


def load_diffusion_pipeline(place: str | Path, *, trust: bool) -> Any:
    """Load a whole pipeline of diffusers. Return None if the place holds none."""
    index = (
        None if str(place).count("/") > 1 and isinstance(place, str) else _read_json(place, None, "model_index.json")
    )
    if index is None:
        return None
    diffusers = optional_package("diffusers")
    libraries = [entry[0] for entry in index.values() if isinstance(entry, list) and len(entry) == 2 and entry[0]]
    is_known = [name in ("diffusers", "transformers") or hasattr(diffusers.pipelines, str(name)) for name in libraries]
    if not trust:
        if not (all(is_known) and hasattr(diffusers, str(index.get("_class_name")))):
            message = f"{place} is no pipeline that diffusers knows, so it loads only with {mention('trust', True)}."
            raise LoadError(message, code="needs-trust")
        for part in (name for name, entry in index.items() if _is_model_part(name, entry)):
            _refuse_hub_kernels(str(place), _read_json(place, part, "config.json") or {})
    with load_errors(f"Can't load {place}", code="library-failed"), collected_output():
        return diffusers.DiffusionPipeline.from_pretrained(str(place), dtype=torch.float32, trust_remote_code=trust)


def _from_pretrained(cls: Any, place: str, **options: Any) -> _LibraryResult:
    module, info = cls.from_pretrained(place, output_loading_info=True, **options)
    return _LibraryResult(module, info.get("missing_keys", ()), info.get("unexpected_keys", ()))


def _load_transformers(
    place: str, stored: dict[str, Any], options: dict[str, Any], pretrained: bool, trust: bool
) -> _LibraryResult:
    transformers = optional_package("transformers")
    # The architecture carries the task head, without which a classifier would give only features.
    architecture = next(iter(stored.get("architectures") or ()), "")
    cls: Any = getattr(transformers, architecture, None)
    if transformers.PreTrainedModel not in getattr(cls, "__mro__", ()):
        remote = [auto for auto in stored.get("auto_map", ()) if auto.startswith("AutoModel")]
        if remote and not trust:
            raise LoadError(
                f"{place} brings its own Python code, so it loads only with {mention('trust', True)}.",
                code="needs-trust",
            )
        cls = getattr(transformers, max(remote, key=len, default="AutoModel"))
        options = {**options, "trust_remote_code": trust}
    if not trust:
        _refuse_hub_kernels(place, stored)
    if pretrained:
        return _load_trained_transformers(cls, place, {"dtype": torch.float32, **options})
    config = transformers.AutoConfig.from_pretrained(place, **{"trust_remote_code": trust, **options})
    module = cls.from_config(config, trust_remote_code=trust) if hasattr(cls, "from_config") else cls(config)
    return _LibraryResult(module.float())


def _refuse_hub_kernels(place: str, stored: dict[str, Any]) -> None:
    """Refuse a config that names an attention kernel, which transformers would fetch from the hub and run."""
    for key in ("attn_implementation", "_attn_implementation", "_attn_implementation_internal"):
        if "/" in str(stored.get(key, "")):
            raise LoadError(
                f"{place} names code on the hub as its {key}, so it loads only with {mention('trust', True)}.",
                code="needs-trust",
            )


def _load_trained_transformers(cls: Any, place: str, options: dict[str, Any]) -> _LibraryResult:
    """Load a model, or only its base model if there are no weights for its head."""
    result = _from_pretrained(cls, place, **options)
    module: Any = result.module
    head = [name for name, _ in module.named_parameters() if not name.startswith(f"{module.base_model_prefix}.")]
    has_head = module.base_model is not module and bool(head)
    if has_head and set(head) <= set(result.missing):
        # Embedding models often keep the config of a model whose head they dropped.
        base_class = type(module.base_model)
        result = _from_pretrained(base_class, place, **options)
        message = f"It has no weights for the head of {cls.__name__}, so it was loaded as {base_class.__name__}."
        finding = Finding("load", message, code="head-dropped")
        return _LibraryResult(result.module, result.missing, result.unused, (finding,))
    return result


def _load_diffusers(
    place: str, stored: dict[str, Any], options: dict[str, Any], pretrained: bool, trust: bool
) -> _LibraryResult:
    diffusers = optional_package("diffusers")
    cls: Any = getattr(diffusers, str(stored["_class_name"]), None)
    if diffusers.ModelMixin not in getattr(cls, "__mro__", ()):
        raise LoadError(
            f"{place} holds a {stored['_class_name']}, which is not a model in this version of diffusers.",
            code="unsupported-source",
        )
    if pretrained:
        return _from_pretrained(cls, place, low_cpu_mem_usage=False, **options)
    overrides = {key: value for key, value in options.items() if key != "subfolder"}
    return _LibraryResult(cls.from_config(stored, **overrides))


def _read_json(place: str | Path, subfolder: str | None, name: str) -> dict[str, Any] | None:
    file = posixpath.join(subfolder or "", name)
    path = place / file if isinstance(place, Path) else fetch(place, file)
    if path is None or not path.is_file():
        return None
    refuse_lfs_pointer(path)
    with load_errors(f"{path} is not valid JSON", code="damaged-file"):
        return dict(json.loads(path.read_bytes()))


def _why_no_config(place: str | Path, subfolder: str | None, name: str) -> str:
    pipeline = _read_json(place, None, "model_index.json")
    if pipeline:
        parts = [part for part, entry in pipeline.items() if _is_model_part(part, entry)]
        problem = f"has no part {subfolder!r}" if subfolder else "is a pipeline of several models"
        return f"{Path(place).name} {problem}; pick one with {mention('subfolder')}: {listing(parts)}."
    part = _submodule_for(place, subfolder) if subfolder else None
    if part:
        return f"{name} is a part of the model, and not a folder; load it with {mention('method', part)}."
    if isinstance(place, Path) and (place / "pipeline.json").is_file():
        return f"{name} holds a model in parts. Open it with wb.Pipeline.open, or name one of its ONNX files."
    if isinstance(place, str):
        advice = _only_onnx(place)
        if advice:
            return advice
    else:
        files = sorted(file.name for file in place.iterdir() if file.suffix.lower() in (".onnx", ".pt", ".pth", ".pt2"))
        if files and not subfolder:
            return f"{name} is a folder with no config.json; name a file in it, such as {files[0]}."
    return f"{name} has no config.json, so it is not a from_pretrained model."


def _why_no_repository(place: str) -> str:
    owner, name, rest = place.split("/", 2)
    advice = f"write hf:{owner}/{name}"
    if rest and not posixpath.splitext(rest)[1]:
        advice += f" with {mention('subfolder', rest)}"
    return f"hf:{place} is neither a model's ID nor an ONNX file; {advice}."


def _submodule_for(place: str | Path, subfolder: str) -> str | None:
    """Find the submodule that a subfolder may have been meant for, in a copy of the model that has no weights."""
    with collected_output(), ignoring(Exception, outcome=f"{subfolder} is not known as a part of the model."):
        stored = _read_json(place, None, "config.json")
        if stored:
            with torch.device("meta"):
                module = _load_transformers(str(place), stored, {}, pretrained=False, trust=False).module
            return submodule_named(module, subfolder)
    return None


def _only_onnx(repository: str) -> str | None:
    """Point to a repository's ONNX files, if it has those in the place of PyTorch's weights."""
    graphs = onnx_files_in(repository)
    if not graphs or any(file.endswith(_PYTORCH_WEIGHTS) for file in files_in(repository)):
        return None
    return f"hf:{repository} holds ONNX files and no PyTorch weights; name one, as in hf:{repository}/{graphs[0]}."


def _is_model_part(name: str, entry: Any) -> bool:
    """Return whether a pipeline's entry is a model, and not a setting, tokenizer, scheduler or feature extractor."""
    names_a_class = isinstance(entry, list) and bool(entry[-1])
    return names_a_class and not any(word in name for word in ("token", "sched", "extract"))
