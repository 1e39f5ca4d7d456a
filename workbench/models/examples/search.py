"""Finding the interpretation of an example that a model runs on."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Mapping
from typing import Any

from workbench.errors import InputError, LoadError, first_line, says_out_of_memory
from workbench.findings import Finding
from workbench.logs import log_ignored
from workbench.models.caller import Caller
from workbench.models.examples import advice
from workbench.models.examples.reader import ExampleReader
from workbench.models.sources.source import Usage


def with_example(caller: Caller, usage: Usage, example: Any) -> tuple[Caller, list[Finding]]:
    """Return the caller with an example that it runs on, and what had to be assumed.

    It stays without one if none was given and none can be made. If the model fails on all, LoadError is raised.
    """
    reader = ExampleReader(caller.module, caller.function, usage)
    failures: list[advice.Failure] = []
    try:
        for arguments, used in reader.interpretations(example):
            if not arguments.tensors:
                raise InputError(
                    "The example holds no tensor; give tensors, arrays, files, or shapes such as '1x3x224x224'.",
                    code="bad-example",
                )
            candidate = dataclasses.replace(
                caller,
                example=arguments,
                free_axes=used.free_axes,
                prepare_image=used.prepare_image,
                picture=used.picture,
            )
            try:
                candidate = candidate.tried()
            except InputError:
                raise
            except Exception as error:
                log_ignored("The model fails on one interpretation of the example, so any others are tried.")
                traceback.clear_frames(error.__traceback__)  # they hold the model's activations
                failures.append(advice.Failure(candidate, error))
                if isinstance(error, MemoryError) or says_out_of_memory(first_line(error)):
                    break
                continue
            left_out = [advice.inputs_left_out(used.left_out)] if used.left_out and example is None else []
            working = dataclasses.replace(candidate, has_own_example=_holds_values(example))
            return working, [*reader.findings, *left_out]
    except InputError as error:
        raise LoadError(*(dataclasses.replace(finding, stage="load") for finding in error.findings)) from error
    if not failures:
        return dataclasses.replace(caller, why_no_example=advice.needs_example(caller, usage.example)), []
    if example is None:
        raise LoadError(advice.made_examples_failed(failures)) from failures[0].error
    raise LoadError(advice.given_example_failed(failures[0], reader.failure_hint)) from failures[0].error


def _holds_values(example: Any) -> bool:
    """Return whether an example has tensors of the user's, and no text that may stand for made-up ones."""
    if isinstance(example, Mapping):
        return all(map(_holds_values, example.values()))
    if isinstance(example, list | tuple):
        return all(_holds_values(item) for item in example if item is not None)
    return example is not None and not isinstance(example, str)
