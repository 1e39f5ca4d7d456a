"""`build_folder`: an engine for each ONNX file."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from workbench import jobs
from workbench.batch.config import Config, Keys, Rule, read_rule
from workbench.batch.folder_build import FolderBuild, ModelBuild
from workbench.batch.task import NameInRule, Task, TaskResult, failure, run_task
from workbench.engines.engine import SUFFIXES
from workbench.engines.installation import why_no_tensorrt
from workbench.errors import BuildError, InputError
from workbench.files import StrPath, as_path
from workbench.findings import Finding
from workbench.loading.pipeline_file import PipelineFile, is_pipeline

Update = Callable[[TaskResult], None]

_POLL_SECONDS = 0.1


def build_folder(
    folder: StrPath,
    output: StrPath,
    *,
    config: StrPath | None = None,
    trust: bool = False,
    rebuild: bool = False,
    overwrite: bool = False,
    executor: futures.Executor | None = None,
    on_update: Callable[[FolderBuild], None] | None = None,
    **defaults: Any,
) -> FolderBuild:
    """Build ``NAME_PRECISION.engine`` for each ONNX file, unless it is up to date. One failure stops no others.

    Args:
        folder: The folder of models, or one file. The parts of a pipeline get their own profiles.
        output: The folder for the engines. For one file it may be the engine's own name.
        config: A TOML file of defaults, and of rules by model.
        trust: Let the config name plugin libraries, which run code.
        rebuild: Build even the engines that are up to date.
        overwrite: Replace files that are not from an earlier build too.
        executor: Any ``concurrent.futures`` executor whose workers see both folders. By default, one by one here.
        on_update: Gets the state of all models whenever it changes.
        **defaults: Keys as in the config, which replace its defaults.
    """
    folder = as_path(folder).absolute()
    output = as_path(output).absolute()
    rules = Config.open(as_path(config).absolute(), trust=trust) if config else Config()
    overrides = read_rule(defaults, "Options")
    part_shapes = PipelineFile.read(folder).shapes_by_graph(folder) if is_pipeline(folder) else {}
    files = list(part_shapes) or _onnx_files(folder)
    if executor is None:  # an executor's workers may run on machines that have TensorRT
        reason = why_no_tensorrt(builder=overrides.get("builder", "auto"))
        if reason:
            raise BuildError(reason, code="no-tensorrt")
    output_is_engine = output.suffix.lower() in SUFFIXES and not output.is_dir()
    if output_is_engine and folder.is_dir():
        message = f"{output.name} is a name for one engine, and {folder.name} is a folder; give a folder."
        raise InputError(message, code="bad-output-path")

    tasks = []
    for file in files:
        rule, own_keys = rules.rule_for(file, overrides) if folder.is_dir() else _only_rule(rules, file, overrides)
        if file in part_shapes and not rule.shapes:
            rule = dataclasses.replace(rule, shapes=part_shapes[file])
        tasks.append(Task(file, output, rule, own_keys, rebuild, overwrite, output_is_engine))
    findings = tuple(rules.unused_rules(files)) if folder.is_dir() else ()
    return _run_tasks(tasks, findings, executor, on_update)


def _only_rule(rules: Config, file: Path, overrides: Keys) -> tuple[Rule, frozenset[str]]:
    """Like `Config.rule_for`, for a single file: the options beat every rule, and all keys are the model's own."""
    rule, _ = rules.rule_for(file, overrides)
    return dataclasses.replace(rule, **overrides), frozenset(rules.keys_for(file, overrides))


def _run_tasks(
    tasks: Sequence[Task],
    findings: tuple[Finding, ...],
    executor: futures.Executor | None,
    on_update: Callable[[FolderBuild], None] | None,
) -> FolderBuild:
    """Run the tasks that aren't skipped. ``on_update`` is called at the start, after each change, and at the end."""
    results = {
        task.source: TaskResult(ModelBuild(task.source, "skipped" if task.rule.skip else "waiting")) for task in tasks
    }

    def publish() -> FolderBuild:
        state = FolderBuild(tuple(result.model for result in results.values()), findings)
        if on_update:
            on_update(state)
        return state

    def update(result: TaskResult) -> None:
        results[result.model.source] = result
        publish()

    publish()
    wanted = [task for task in tasks if not task.rule.skip]
    if executor is None:
        _run_here(wanted, update)
    else:
        _run_on_executor(wanted, executor, update)
    findings += _names_in_no_model(results.values())
    return publish()


def _names_in_no_model(results: Iterable[TaskResult]) -> tuple[Finding, ...]:
    """Return a finding for each name in a shared key that no model has. It is probably misspelt."""
    found_anywhere: dict[NameInRule, bool] = {}
    for result in results:
        for entry, is_found in result.shared_names.items():
            found_anywhere[entry] = is_found or found_anywhere.get(entry, False)
    return tuple(
        Finding("build", f"{key} names {name!r}, which is in no model.", code="setting-ignored")
        for (key, name), is_found in found_anywhere.items()
        if not is_found
    )


def _onnx_files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise InputError(f"There is no folder or file {folder}.", code="missing-file")
    files = sorted(
        item for item in folder.iterdir() if item.suffix.lower() == ".onnx" and not item.name.startswith(".")
    )
    if not files:
        message = f"The folder {folder} has no .onnx files. Its subfolders aren't searched."
        raise InputError(message, code="empty-folder")
    return files


def _run_here(tasks: Sequence[Task], update: Update) -> None:
    for index, task in enumerate(tasks):
        with jobs.stage(f"Building {task.source.name}", index, len(tasks)):
            update(TaskResult(ModelBuild(task.source, "building")))
            update(run_task(task))


def _run_on_executor(tasks: Sequence[Task], executor: futures.Executor, update: Update) -> None:
    pending = {executor.submit(run_task, task): task for task in tasks}
    started = set()
    with contextlib.ExitStack() as leaving:
        for future in pending:
            leaving.callback(future.cancel)
        while pending:
            jobs.report("Building", 1 - len(pending) / len(tasks))
            for future in futures.wait(pending, _POLL_SECONDS, futures.FIRST_COMPLETED).done:
                task = pending.pop(future)
                try:
                    result = future.result()
                except Exception as error:  # the executor's own, such as a worker that died
                    result = failure(task, error)
                update(result)
            for future, task in pending.items():
                if future.running() and future not in started:
                    started.add(future)
                    update(TaskResult(ModelBuild(task.source, "building")))
