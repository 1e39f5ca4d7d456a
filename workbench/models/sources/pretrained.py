"""``hf:ID`` and ``from_pretrained`` folders, of transformers, diffusers and timm."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch

from workbench.errors import LoadError, listing
from workbench.file_kinds import kind_of
from workbench.findings import Finding, mention
from workbench.models.checkpoints.reader import weights_report
from workbench.models.load_errors import load_errors
from workbench.models.sources.source import Loaded, optional_package
from workbench.models.sources.timm_models import load_timm

_HUB_ADVICE = "Check the name and the connection. A gated model needs `hf auth login`."


def load_pretrained(
    place: str | Path, *, subfolder: str | None, pretrained: bool, trust: bool, config: dict[str, Any]
) -> Loaded:
    """Load a folder, or a repository on the hub, as the class that its config names."""
    name = (place.name if isinstance(place, Path) else f"hf:{place}") + (f"/{subfolder}" if subfolder else "")
    stored = _read_json(place, subfolder, "config.json")
    if stored is None:
        raise LoadError(_why_no_config(place, subfolder, name), code="unsupported-source")
    if isinstance(place, Path) and pretrained:
        for pattern in ("*.safetensors", "*model*.bin"):
            for file in (place / (subfolder or "")).glob(pattern):
                kind_of(file)  # names a Git LFS pointer or an empty file for what it is
    if "pretrained_cfg" in stored and "model_type" not in stored:
        address = f"local-dir:{place / (subfolder or '')}" if isinstance(place, Path) else f"hf-hub:{place}"
        return Loaded(load_timm(address, pretrained=pretrained, config=config).module, name)
    options = {"subfolder": subfolder, **config} if subfolder else config
    loader = _load_diffusers if "_class_name" in stored else _load_transformers
    with load_errors(f"Can't load {name}", code="library-failed"):
        module, info = loader(str(place), stored, options, pretrained, trust)
    missing = tuple(sorted(info.get("missing_keys", ())))
    findings: tuple[Finding, ...] = ()
    if pretrained:
        total = len(module.state_dict())
        findings = (weights_report(total - len(missing), total, name, sorted(info.get("unexpected_keys", ()))),)
    findings += (Finding("load", info["remark"], code="head-dropped"),) if "remark" in info else ()
    return Loaded(module.eval(), name, missing=missing, findings=findings)


def _load_transformers(
    place: str, stored: dict[str, Any], options: dict[str, Any], pretrained: bool, trust: bool
) -> tuple[torch.nn.Module, dict[str, Any]]:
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
        # A config can name an attention kernel, which transformers would fetch from the hub and run.
        for key in ("attn_implementation", "_attn_implementation", "_attn_implementation_internal"):
            if "/" in str(stored.get(key, "")):
                raise LoadError(
                    f"{place} names code on the hub as its {key}, so it loads only with {mention('trust', True)}.",
                    code="needs-trust",
                )
    if pretrained:
        module, info = cls.from_pretrained(place, **{"dtype": torch.float32, **options}, output_loading_info=True)
        prefix, missing = f"{module.base_model_prefix}.", info["missing_keys"]
        head = [name for name, _ in module.named_parameters() if not name.startswith(prefix)]
        if module.base_model is not module and head and set(head) <= set(missing):
            # Embedding models often keep the config of a model whose head they dropped.
            body = type(module.base_model)
            module, info = body.from_pretrained(place, **{"dtype": torch.float32, **options}, output_loading_info=True)
            info["remark"] = f"It has no weights for the head of {cls.__name__}, so it was loaded as {body.__name__}."
        return module, info
    config = transformers.AutoConfig.from_pretrained(place, **{"trust_remote_code": trust, **options})
    return (
        cls.from_config(config, trust_remote_code=trust) if hasattr(cls, "from_config") else cls(config)
    ).float(), {}


def _load_diffusers(
    place: str, stored: dict[str, Any], options: dict[str, Any], pretrained: bool, trust: bool
) -> tuple[torch.nn.Module, dict[str, Any]]:
    diffusers = optional_package("diffusers")
    cls: Any = getattr(diffusers, str(stored["_class_name"]), None)
    if diffusers.ModelMixin not in getattr(cls, "__mro__", ()):
        raise LoadError(
            f"{place} holds a {stored['_class_name']}, which is no model of this version of diffusers.",
            code="unsupported-source",
        )
    if pretrained:
        module, info = cls.from_pretrained(place, low_cpu_mem_usage=False, output_loading_info=True, **options)
        return module, info
    return cls.from_config(stored, **{key: value for key, value in options.items() if key != "subfolder"}), {}


def _read_json(place: str | Path, subfolder: str | None, name: str) -> dict[str, Any] | None:
    if isinstance(place, Path):
        path = place / (subfolder or "") / name
    else:
        hub = optional_package("huggingface_hub")
        with load_errors(f"Can't fetch hf:{place}", _HUB_ADVICE, code="download-failed"):
            try:
                path = Path(hub.hf_hub_download(place, name, subfolder=subfolder))
            except hub.errors.RemoteEntryNotFoundError:
                return None
    if not path.is_file():
        return None
    with load_errors(f"{path} is not valid JSON", code="damaged-file"):
        return dict(json.loads(path.read_bytes()))


def _why_no_config(place: str | Path, subfolder: str | None, name: str) -> str:
    if pipeline := _read_json(place, None, "model_index.json"):
        parts = [
            part
            for part, entry in pipeline.items()
            if isinstance(entry, list) and entry[-1] and not any(word in part for word in ("token", "sched", "extract"))
        ]
        problem = f"has no part {subfolder!r}" if subfolder else "is a pipeline of several models"
        return f"{Path(place).name} {problem}; pick one with {mention('subfolder')}: {listing(parts)}."
    if isinstance(place, Path):
        files = sorted(file.name for file in place.iterdir() if file.suffix.lower() in (".onnx", ".pt", ".pth", ".pt2"))
        if files and not subfolder:
            return f"{name} is a folder with no config.json; name a file in it, such as {files[0]}."
    return f"{name} has no config.json, so it is no from_pretrained model."
