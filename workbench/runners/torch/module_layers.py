"""Recording what PyTorch's modules take and return. A run can't be paused, so the tensors are kept on disk."""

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
    """The recorded tensors of one PyTorch run. Leaving a ``with`` block deletes them.

    A module's output is named ``PATH``, and its input ``PATH:input``. Later ones get ``#2``, ``#3`` and so on.
    """

    def __init__(
        self, reader: RunReader, run: StoredRun, module: torch.nn.Module, scratch: tempfile.TemporaryDirectory[str]
    ) -> None:
        super().__init__(reader, run)
        self._module = module
        self._scratch = scratch

    def weights(self, sizes: Collection[int]) -> Iterable[Array]:
        tensors = (*self._module.parameters(), *self._module.buffers())
        return (to_array(tensor) for tensor in tensors if tensor.numel() in sizes and tensor.is_floating_point())

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._scratch.cleanup()


def record_layers(module: torch.nn.Module, run: Callable[[], Arrays]) -> ModuleLayers:
    """Call ``run``, and record the tensors that the module's submodules take and return meanwhile."""
    scratch = tempfile.TemporaryDirectory(prefix="workbench-")
    path = Path(scratch.name, "layers.npz")
    recorder = _Recorder(path)
    with recorder.writer.archive, contextlib.ExitStack() as hooks:
        for name, part in module.named_modules():
            if name and not isinstance(part, torch.jit.ScriptModule):
                before = functools.partial(recorder.enter, name)
                after = functools.partial(recorder.leave, name)
                hooks.enter_context(part.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(part.register_forward_hook(after))
        outputs = recorder.writer.add_all(run())
    layers = {f"{name}#1" if name in outputs else name: entry for name, entry in recorder.entries.items()}
    stored = StoredRun(label="", inputs={}, outputs=outputs, layers=layers)
    return ModuleLayers(RunReader(path), stored, module, scratch)


class _Recorder:
    """Forward hooks that write each floating-point tensor to a file, once for as long as it is unchanged."""

    def __init__(self, path: Path) -> None:
        self.writer = RunWriter(path)
        self.entries: dict[str, Entry] = {}
        self._counts = Counter[str]()
        self._seen: dict[int, tuple[weakref.ref[torch.Tensor], int, Entry]] = {}

    def enter(self, path: str, _: object, arguments: Any, keywords: Any) -> None:
        jobs.stop_if_cancelled()
        self._record(path, [*arguments, *keywords.values()], is_output=False)

    def leave(self, path: str, _: object, __: object, result: Any) -> None:
        results: Iterable[Any]
        if isinstance(result, dict):
            results = result.values()
        elif isinstance(result, tuple | list):
            results = result
        else:
            results = [result]
        self._record(path, results, is_output=True)

    def _record(self, path: str, values: Iterable[Any], *, is_output: bool) -> None:
        for tensor in values:
            if not _is_dense_float_tensor(tensor):
                continue
            entry = self._earlier_entry(tensor)
            if entry is None:
                entry = self._store(path if is_output else f"{path}:input", tensor)
            entry.roles.append((path, is_output))

    def _earlier_entry(self, tensor: torch.Tensor) -> Entry | None:
        """Return a tensor's entry if it is stored already, and has not been written to since."""
        if id(tensor) not in self._seen:
            return None
        reference, writes, entry = self._seen[id(tensor)]
        return entry if reference() is tensor and writes == write_count(tensor) else None

    def _store(self, name: str, tensor: torch.Tensor) -> Entry:
        self._counts[name] += 1
        if self._counts[name] > 1:
            name = f"{name}#{self._counts[name]}"
        entry = self.writer.add(to_array(tensor))
        self.entries[name] = entry
        self._seen[id(tensor)] = weakref.ref(tensor), write_count(tensor), entry
        return entry


def _is_dense_float_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.layout == torch.strided
