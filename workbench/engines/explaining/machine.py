"""Findings about the machine that builds: its GPU, its driver, and the TensorRT packages that can't be used."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.engines.explaining.messages import DRIVER_NOISE, tidy
from workbench.engines.installation import EDITIONS, INSTALLS
from workbench.engines.records import Builder
from workbench.engines.worker.cuda_driver import Device
from workbench.engines.worker.hardware import AMPERE_PLUS, Hardware, dotted
from workbench.engines.worker.protocol import Built, Unusable
from workbench.engines.worker_process import Transcript
from workbench.findings import Finding, mention
from workbench.options.build import BuildSettings

_OLD_DRIVER = re.compile(r"cudaError 35\b|with error: 35\b|driver (version is )?insufficient", re.I)
_NO_MEMORY = re.compile(r"cudaError 2\b|out of memory|OutOfMemory|could not be allocated", re.I)
_CUDA_ERROR = re.compile(r"Cuda (Runtime|Driver) \(|CUDA initialization failure|CudaError: ")
_CLASSIC_ADVICE = f"`{INSTALLS['tensorrt']}` adds classic TensorRT, which builds for this GPU."


def no_builder_finding(transcript: Transcript) -> Finding | None:
    """Explain a worker that has found no TensorRT to use."""
    unusable = transcript.of_kind(Unusable)
    if transcript.has_started or not unusable:
        return None
    reasons = " ".join(f"{EDITIONS[item.module]} can't be used: {item.reason}." for item in unusable)
    return Finding("build", reasons, fix="`workbench env` says what to install.", code="no-tensorrt")


def cuda_finding(transcript: Transcript, stage: str) -> Finding | None:
    """Explain a failure of the GPU or its driver. Without a GPU such errors follow many others, and mean nothing."""
    gpu = next(iter(transcript.of_kind(Device)), None)
    if gpu is None:
        return None
    lines = [*transcript.errors, *transcript.output.strip().splitlines()[-1:]]
    if _blames_driver(gpu, transcript.errors):
        has = f", which is for CUDA {cuda_version(gpu)}," if gpu.cuda else ""
        message = f"The driver of this {gpu.name}{has} is too old for this TensorRT."
        return Finding(stage, message, fix=driver_advice(gpu), details=transcript.log, code="device-unavailable")
    if any(map(_NO_MEMORY.search, lines)):
        fix = f"End other programs on the GPU, choose smaller {mention('shapes')}, or limit the {mention('workspace')}."
        message = f"The {gpu.name} is out of memory."
        return Finding(stage, message, fix=fix, details=transcript.log, code="out-of-memory")
    if lines and _CUDA_ERROR.search(lines[0]):
        message = f"CUDA fails on the {gpu.name}: {tidy(lines[0])}"
        return Finding(stage, message, details=transcript.log, code="device-unavailable")
    return None


def _blames_driver(gpu: Device, errors: list[str]) -> bool:
    """TensorRT-RTX builds without the driver, so its complaint about one is the cause only if there is no other."""
    causes = [text for text in map(tidy, errors) if text != "." and not DRIVER_NOISE.search(text)]
    return any(map(_OLD_DRIVER.search, errors)) and (not causes or bool(_OLD_DRIVER.search(causes[0])))


def cuda_version(gpu: Device) -> str:
    """Write the newest version of CUDA that a GPU's driver takes."""
    return f"{gpu.cuda // 1000}.{gpu.cuda % 1000 // 10}"


def driver_advice(gpu: Device) -> str:
    """Say what to do about a driver that is too old."""
    if gpu.cuda // 1000 == 12:
        return "Update the driver to 580 or later, or use `pip install 'tensorrt-cu12>=10,<12'`, which is for CUDA 12."
    return "Update the NVIDIA driver."


def remarks_on_machine(
    transcript: Transcript, builder: Builder, hardware: Hardware, settings: BuildSettings
) -> Iterator[Finding]:
    """Yield what a person must know about an engine that was built here."""
    (built,) = transcript.of_kind(Built)
    for name in built.static_plugins:
        message = f"{name} exports no getCreators, so it can't be put into the engine."
        fix = "Keep a copy beside the engine, and load it before the engine wherever that runs."
        yield Finding("build", message, fix=fix, code="plugin-not-embedded")
    gpu = builder.gpu
    if gpu is None:
        return
    for item in transcript.of_kind(Unusable):
        message = f"{EDITIONS[item.module]} was passed over: {item.reason}."
        yield Finding("build", message, code="builder-passed-over")
    if not hardware.includes(gpu.capability):
        message = f"The engine won't run on this machine's {gpu.name}, of compute capability {dotted(gpu.capability)}."
        fix = _CLASSIC_ADVICE
        if built.ignores_gpu:
            message += " TensorRT-RTX can't build this graph for it."
            fix += " TensorRT-RTX may do so once the graph is in fp16."
        elif settings.targets or settings.compatibility == "ampere_plus":
            fix = f"Leave out {mention('targets' if builder.module == 'tensorrt_rtx' else 'compatibility')}."
        elif settings.builder == "rtx":
            fix += f" Then leave out {mention('builder')}."
        yield Finding("build", message, fix=fix, code="other-gpu")
    elif hardware == AMPERE_PLUS and settings.compatibility == "auto":
        message = (
            "To run on any GPU from Ampere on, the engine does without kernels that need more shared memory or a newer "
            "GPU, which can make it slower. trtexec doesn't do that by default."
        )
        fix = f"For the fastest engine on this {gpu.name}, use {mention('compatibility', 'none')}."
        yield Finding("build", message, fix=fix, code="compatibility-cost")
