"""A build as a command line for NVIDIA's own tools."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

from workbench.engines.records import Builder
from workbench.engines.worker.build_engine import wants_ampere_plus
from workbench.options.build import BuildOptions
from workbench.options.shape_ranges import Profile


def command_for(builder: Builder, onnx: str, engine: str, settings: BuildOptions, profiles: Sequence[Profile]) -> str:
    """Write it for a POSIX shell. Settings that the builder ignores are left out."""
    is_rtx = builder.module == "tensorrt_rtx"
    ampere_plus = not is_rtx and wants_ampere_plus(settings.compatibility, builder.gpu.capability if builder.gpu else 0)
    words = ["tensorrt_rtx" if is_rtx else "trtexec", f"--onnx={onnx}", f"--saveEngine={engine}", "--skipInference"]
    words += ["--stronglyTyped"] * (not is_rtx and builder.version.startswith("10."))
    words += _shapes(profiles)
    words += [f"--builderOptimizationLevel={settings.optimization_level}"] * (settings.optimization_level != 3)
    words += ["--noTF32"] * (not settings.tf32) + ["--hardwareCompatibilityLevel=ampere+"] * ampere_plus
    if settings.workspace is not None:
        words.append(f"--memPoolSize=workspace:{settings.workspace / 2**20:.10g}M")
    if is_rtx and (numbers := [target.removeprefix("sm") for target in settings.targets if target != "current"]):
        words.append(f"--computeCapabilities={','.join(numbers)}")
    words += ["--useGpu"] * (is_rtx and "current" in settings.targets)
    words += [f"--timingCacheFile={settings.timing_cache}"] * (not is_rtx and settings.timing_cache is not None)
    words += [f"--{flag}={path}" for path in settings.plugins for flag in ("dynamicPlugins", "setPluginsToSerialize")]
    return shlex.join([*words, "--profilingVerbosity=detailed"])


def _shapes(profiles: Sequence[Profile]) -> Iterator[str]:
    for number, profile in enumerate(profiles):
        if len(profiles) > 1:
            yield f"--profile={number}"
        for index, bound in enumerate(("min", "opt", "max")):
            sizes = {name: "x".join(map(str, shapes[index])) or "scalar" for name, shapes in profile.items()}
            yield f"--{bound}Shapes=" + ",".join(f"{_quoted(name)}:{text}" for name, text in sizes.items())


def _quoted(name: str) -> str:
    return f"'{name}'" if re.search("[:,]", name) else name
