"""A build as a command line for NVIDIA's own tools."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

from workbench.engines.records import Record
from workbench.engines.worker.hardware import AMPERE_PLUS, RTX_DEFAULT, Hardware
from workbench.options.build import TRTEXEC_FLAGS, BuildSettings
from workbench.options.definition import options_of
from workbench.options.shape_ranges import Profile


def command_for(record: Record, onnx: str, engine: str, settings: BuildSettings) -> str:
    """Return the command for a POSIX shell. Settings that the builder ignores are left out."""
    builder = record.builder
    is_rtx = builder.module == "tensorrt_rtx"
    words = ["tensorrt_rtx" if is_rtx else "trtexec", f"--onnx={onnx}", f"--saveEngine={engine}", "--skipInference"]
    if not is_rtx and builder.version.startswith("10."):
        words.append("--stronglyTyped")
    words += _shape_flags(record.shapes)
    options = options_of(BuildSettings)
    for name, flag in TRTEXEC_FLAGS.items():
        if getattr(settings, name) != options[name].default:
            words.append(flag(getattr(settings, name)))
    if is_rtx:
        words += _rtx_flags(record.built_for, settings)
    else:
        words += _classic_flags(record.built_for, settings)
    for path in settings.plugins:
        if path.name in record.static_plugins:
            words.append(f"--staticPlugins={path}")
        else:
            words += [f"--dynamicPlugins={path}", f"--setPluginsToSerialize={path}"]
    return shlex.join([*words, "--profilingVerbosity=detailed"])


def _rtx_flags(hardware: Hardware, settings: BuildSettings) -> Iterator[str]:
    targets = settings.targets or map(str, hardware.capabilities)
    numbers = [target.removeprefix("sm") for target in targets if target != "current"]
    if numbers and hardware != RTX_DEFAULT:
        yield f"--computeCapabilities={','.join(numbers)}"
    if "current" in settings.targets:
        yield "--useGpu"


def _classic_flags(hardware: Hardware, settings: BuildSettings) -> Iterator[str]:
    if hardware == AMPERE_PLUS:
        yield "--hardwareCompatibilityLevel=ampere+"
    if settings.timing_cache is not None:
        yield f"--timingCacheFile={settings.timing_cache}"


def _shape_flags(profiles: Sequence[Profile]) -> Iterator[str]:
    for number, profile in enumerate(profiles):
        if len(profiles) > 1:
            yield f"--profile={number}"
        for index, bound in enumerate(("min", "opt", "max")):
            sizes = {name: "x".join(map(str, shapes[index])) or "scalar" for name, shapes in profile.items()}
            yield f"--{bound}Shapes=" + ",".join(f"{_quoted(name)}:{text}" for name, text in sizes.items())


def _quoted(name: str) -> str:
    return f"'{name}'" if re.search("[:,]", name) else name
