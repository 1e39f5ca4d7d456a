"""What PyTorch's modules take and return in one run. A run can't be paused, so the tensors wait on disk."""

from __future__ import annotations

import contextlib
import functools
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import torch

from workbench import jobs
from workbench.inputs.tensors import Array, Arrays
from workbench.models.arrays import to_array
from workbench.models.torch_private import write_count
from workbench.runners.outputs_file import Entry, RunReader, RunWriter, StoredLayers, StoredRun


class ModuleLayers(StoredLayers):
    """Tensors are named ``PATH`` for a module's result and ``PATH:input`` for its argument; later ones get ``#2``."""

    def __init__(self, module: torch.nn.Module, run: Callable[[], Arrays]) -> None:
        self._module, self._scratch = module, tempfile.TemporaryDirectory(prefix="workbench-")
        recorder = _Recorder(path := Path(self._scratch.name, "layers.npz"))
        with recorder.writer.archive, contextlib.ExitStack() as hooks:
            for name, part in module.named_modules():
                if name and not isinstance(part, torch.jit.ScriptModule):
                    hooks.enter_context(
                        part.register_forward_pre_hook(functools.partial(recorder.enter, name), with_kwargs=True)
                    )
                    hooks.enter_context(part.register_forward_hook(functools.partial(recorder.leave, name)))
            outputs = recorder.writer.add_all(run())
        layers = {f"{name}#1" if name in outputs else name: entry for name, entry in recorder.entries.items()}
        super().__init__(RunReader(path), StoredRun(label="", inputs={}, outputs=outputs, layers=layers))

    def weights(self, sizes: Collection[int]) -> Iterable[Array]:
        tensors = (*self._module.parameters(), *self._module.buffers())
        return (to_array(tensor) for tensor in tensors if tensor.numel() in sizes and tensor.is_floating_point())

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._scratch.cleanup()


class _Recorder:
    def __init__(self, path: Path) -> None:
        self.writer = RunWriter(path)
        self.entries: dict[str, Entry] = {}
        self._counts = Counter[str]()
        self._seen: dict[int, tuple[weakref.ref[torch.Tensor], int, Entry]] = {}

    def enter(self, path: str, _: object, arguments: Any, keywords: Any) -> None:
        jobs.stop_if_cancelled()
        self._record(path, [*arguments, *keywords.values()], is_result=False)

    def leave(self, path: str, _: object, __: object, result: Any) -> None:
        results = (
            result.values() if isinstance(result, dict) else result if isinstance(result, tuple | list) else [result]
        )
        self._record(path, results, is_result=True)

    def _record(self, path: str, values: Iterable[Any], *, is_result: bool) -> None:
        for tensor in values:
            if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.layout == torch.strided):
                continue
            version = write_count(tensor)
            if (seen := self._seen.get(id(tensor))) and seen[0]() is tensor and seen[1] == version:
                seen[2].roles.append((path, is_result))
                continue
            self._counts[name := path if is_result else f"{path}:input"] += 1
            entry = self.writer.add(to_array(tensor), [(path, is_result)])
            self.entries[name if self._counts[name] == 1 else f"{name}#{self._counts[name]}"] = entry
            self._seen[id(tensor)] = weakref.ref(tensor), version, entry
