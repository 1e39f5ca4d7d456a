"""`environment`: what this machine can export, build and run, and what to install for the rest."""

from __future__ import annotations

import importlib.metadata
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from workbench.display import card
from workbench.engines.explaining.machine import cuda_version, driver_advice
from workbench.engines.installation import EDITIONS, INSTALLS, installed_modules
from workbench.engines.records import Builder
from workbench.engines.worker.cuda_driver import Device
from workbench.engines.worker.hardware import dotted
from workbench.engines.worker.protocol import NoGpu, ProbeTask, Started, Unusable
from workbench.engines.worker_process import Transcript, WorkerProcess
from workbench.errors import first_line, listing
from workbench.options.build import BuildSettings

_MODEL_LIBRARIES = ("transformers", "timm", "torchvision", "diffusers")
_KIT_ADVICE = "`workbench bundle` makes a kit for a machine with a GPU."
_PATIENCE_SECONDS = 120


class Ability(NamedTuple):
    """One thing that the workbench does: whether it ``works`` here, with what or why not, and the ``fix``."""

    name: str
    works: bool
    detail: str
    fix: str = ""


@dataclass(frozen=True, repr=False)
class Environment:
    """The ``system`` and its ``gpu``, in words, and the ``abilities`` that follow from what is installed."""

    system: str
    gpu: str
    abilities: tuple[Ability, ...]

    def __repr__(self) -> str:
        lines = [self.system, f"GPU: {self.gpu}"]
        for item in self.abilities:
            lines.append(f"{'yes' if item.works else 'no':4}{item.name}: {item.detail}")
            if item.fix:
                lines.append(f"      {item.fix}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = [("✓" if item.works else "✕", item.name, item.detail, item.fix) for item in self.abilities]
        return card(self.system, [f"GPU: {self.gpu}"], ("", "", "", "what to do"), rows)


def environment() -> Environment:
    """Find out what this machine can export, build and run. Each TensorRT is started in a process of its own."""
    probes = {module: _probe([module]) for module in installed_modules()}
    machine = next(iter(probes.values()), None) or _probe([])
    gpu = next(iter(machine.of_kind(Device)), None)
    builders = [_building(module, probes.get(module), gpu) for module in reversed(EDITIONS)]
    abilities = (*_exporting(gpu), *_onnx_runtime(gpu), *builders, _running(probes, gpu))
    system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return Environment(system, _gpu_text(gpu, machine), abilities)


def _probe(modules: list[str]) -> Transcript:
    with WorkerProcess(ProbeTask(modules), _PATIENCE_SECONDS) as worker:
        return worker.transcript()


def _gpu_text(gpu: Device | None, machine: Transcript) -> str:
    if gpu is None:
        return listing(["none", *(item.reason for item in machine.of_kind(NoGpu))], 2, "; ")
    driver = f", with a driver for CUDA {cuda_version(gpu)}" if gpu.cuda else ""
    return f"{gpu.name}, of compute capability {dotted(gpu.capability)}{driver}"


def _version(package: str) -> str | None:
    return next((item.version for item in importlib.metadata.distributions(name=package)), None)


def _exporting(gpu: Device | None) -> Iterator[Ability]:
    for name, packages in (
        ("Export PyTorch models", ("torch", "onnx", "onnxscript")),
        ("Load models by name", _MODEL_LIBRARIES),
    ):
        versions = {package: _version(package) for package in packages}
        missing = [package for package, version in versions.items() if not version]
        detail = listing(f"{package} {version or 'is missing'}" for package, version in versions.items())
        yield Ability(name, not missing, detail, f"pip install {' '.join(missing)}" if missing else "")
    if gpu and _version("torch"):
        yield _pytorch_on_gpu()


def _pytorch_on_gpu() -> Ability:
    import torch  # it is slow to import, and without a GPU its version says enough

    name = "Run PyTorch on the GPU"
    if torch.cuda.is_available():
        return Ability(name, True, f"with CUDA {torch.version.cuda}")
    reason = (
        f"it is for CUDA {torch.version.cuda}, and finds no GPU" if torch.version.cuda else "it is for the CPU only"
    )
    return Ability(name, False, reason, "Install the build that pytorch.org names for this driver.")


def _onnx_runtime(gpu: Device | None) -> Iterator[Ability]:
    name = "Check graphs"
    try:
        import onnxruntime

        from workbench.runners.ort import providers
    except (ImportError, AttributeError) as error:  # removing either of its two packages breaks the other
        package = "onnxruntime-gpu" if _version("onnxruntime-gpu") else "onnxruntime"
        reason = f"ONNX Runtime doesn't import: {first_line(error)}"
        yield Ability(name, False, reason, f"pip install --force-reinstall --no-deps {package}")
        return
    yield Ability(name, True, f"ONNX Runtime {onnxruntime.__version__}")
    name = "Run ONNX Runtime on the GPU"
    if overwritten := providers.overwritten_build():
        yield Ability(name, False, overwritten.message, overwritten.fix or "")
    elif gpu and "CUDA" not in providers.available():
        yield Ability(
            name, False, "this build is for the CPU", "pip install --force-reinstall --no-deps onnxruntime-gpu"
        )
    elif gpu and (failure := providers.failure_of(providers.installed_provider("CUDA"))):
        yield Ability(name, False, failure.message, failure.fix or "")
    elif gpu:
        yield Ability(name, True, listing(providers.available()))


def _building(module: str, probe: Transcript | None, gpu: Device | None) -> Ability:
    name = f"Build with {EDITIONS[module].replace('Classic', 'classic')}"
    if sys.platform == "darwin":
        return Ability(name, False, "NVIDIA has none for macOS", _KIT_ADVICE)
    fix = _KIT_ADVICE if module == "tensorrt" and not gpu else INSTALLS[module]
    if probe is None:
        return Ability(name, False, "it is not installed" if gpu or module != "tensorrt" else "it needs a GPU", fix)
    if not probe.has_started:
        reason = next((item.reason for item in probe.of_kind(Unusable)), "it crashes as it starts")
        return Ability(name, False, reason, fix.replace("pip install", "pip install --force-reinstall"))
    builder = Builder.from_event(probe.of_kind(Started)[0])
    return Ability(name, True, f"version {builder.version}, by default for {builder.hardware_for(BuildSettings())}")


def _running(probes: dict[str, Transcript], gpu: Device | None) -> Ability:
    name = "Run engines"
    if gpu is None:
        return Ability(name, False, "it needs an NVIDIA GPU", _KIT_ADVICE)
    builders = [Builder.from_event(started) for probe in probes.values() for started in probe.of_kind(Started)]
    fitting = [builder for builder in builders if builder.hardware_for(BuildSettings()).includes(gpu.capability)]
    if not fitting:
        return Ability(name, False, f"no TensorRT here builds for the {gpu.name}", INSTALLS["tensorrt"])
    if 0 < gpu.cuda < 13000 and _version(f"{fitting[0].module}_cu13"):
        return Ability(name, False, f"{fitting[0]} is for CUDA 13, and the driver is older", driver_advice(gpu))
    return Ability(name, True, f"with {listing(map(str, fitting))}")
