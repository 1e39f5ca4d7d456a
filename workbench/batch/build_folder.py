"""`build_folder`: an engine for each ONNX file."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from workbench import jobs
from workbench.batch.config import Config, read_rule
from workbench.batch.folder_build import FolderBuild, ModelBuild
from workbench.batch.task import Task, failure, run_task
from workbench.engines.engine import SUFFIXES
from workbench.engines.installation import why_no_tensorrt
from workbench.errors import BuildError, InputError
from workbench.files import StrPath
from workbench.findings import Finding

Update = Callable[[ModelBuild], None]

_POLL_SECONDS = 0.1


def build_folder(
    folder: StrPath,
    output: StrPath,
    *,
    config: StrPath | None = None,
    trust: bool = False,
    rebuild: bool = False,
    executor: futures.Executor | None = None,
    on_update: Callable[[FolderBuild], None] | None = None,
    **defaults: Any,
) -> FolderBuild:
    """Build ``NAME_PRECISION.engine`` for each ONNX file, unless it is up to date. A failure stops no other.

    Args:
        folder: The folder of models, or one file.
        output: The folder for the engines. For one file it may be the engine's own name.
        config: A TOML file of defaults, and of rules by model.
        trust: Let the config name plugin libraries, which run code.
        rebuild: Build even the engines that are up to date.
        executor: Any ``concurrent.futures`` executor whose workers see both folders. By default, one by one here.
        on_update: Gets the state of all models whenever it changes.
        **defaults: Keys as in the config, which replace its defaults.
    """
    folder, output = Path(folder).expanduser().absolute(), Path(output).expanduser().absolute()
    rules = Config.open(Path(config).expanduser().absolute(), trust=trust) if config else Config()
    overrides, files = read_rule(defaults, "Options"), _onnx_files(folder)
    if executor is None and (reason := why_no_tensorrt()):
        raise BuildError(reason, code="no-tensorrt")
    is_named = output.suffix.lower() in SUFFIXES and not output.is_dir()
    if is_named and folder.is_dir():
        raise InputError(
            f"{output.name} is a name for one engine, and {folder.name} is a folder; give a folder.",
            code="bad-output-path",
        )
    tasks = []
    for file in files:
        rule, own = rules.rule_for(file, overrides)
        if not folder.is_dir():  # the options can mean no other model
            rule = dataclasses.replace(rule, **overrides)
            own = frozenset(rules.keys_for(file, overrides))
        tasks.append(Task(file, output, rule, own, rebuild, is_named))
    rows = {task.source: ModelBuild(task.source, "skipped" if task.rule.skip else "waiting") for task in tasks}
    findings = tuple(rules.idle_rules(files)) if folder.is_dir() else ()

    def update(row: ModelBuild) -> None:
        rows[row.source] = row
        if on_update:
            on_update(FolderBuild(tuple(rows.values()), findings))

    update(rows[files[0]])
    wanted = [task for task in tasks if not task.rule.skip]
    if executor is None:
        _one_by_one(wanted, update)
    else:
        _handed_out(wanted, executor, update)
    matched = {entry for row in rows.values() for entry, fits in row._names.items() if fits}
    idle = dict.fromkeys(entry for row in rows.values() for entry in row._names if entry not in matched)
    findings += tuple(
        Finding("build", f"{key} names {name!r}, which is in no model.", code="setting-ignored") for key, name in idle
    )
    update(rows[files[0]])
    return FolderBuild(tuple(rows.values()), findings)


def _onnx_files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise InputError(f"There is no folder or file {folder}.", code="missing-file")
    files = sorted(
        item for item in folder.iterdir() if item.suffix.lower() == ".onnx" and not item.name.startswith(".")
    )
    if not files:
        raise InputError(
            f"The folder {folder} has no .onnx files. Its subfolders aren't searched.", code="empty-folder"
        )
    return files


def _one_by_one(tasks: Sequence[Task], update: Update) -> None:
    for index, task in enumerate(tasks):
        with jobs.stage(f"Building {task.source.name}", index, len(tasks)):
            update(ModelBuild(task.source, "building"))
            update(run_task(task))


def _handed_out(tasks: Sequence[Task], executor: futures.Executor, update: Update) -> None:
    pending, started = {executor.submit(run_task, task): task for task in tasks}, set()
    with contextlib.ExitStack() as leaving:
        for future in pending:
            leaving.callback(future.cancel)
        while pending:
            jobs.report("Building", 1 - len(pending) / len(tasks))
            for future in futures.wait(pending, _POLL_SECONDS, futures.FIRST_COMPLETED).done:
                task = pending.pop(future)
                try:
                    row = future.result()
                except Exception as error:  # the executor's own, such as a worker that died
                    row = failure(task, error)
                update(row)
            for future in [future for future in pending if future.running() and future not in started]:
                started.add(future)
                update(ModelBuild(pending[future].source, "building"))
