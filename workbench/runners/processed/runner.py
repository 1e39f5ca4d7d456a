"""A reference with the processing that the candidate has around it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

from workbench.errors import InputError, RunError, listing
from workbench.graphs.processing.pictures import as_pictures
from workbench.graphs.processing.record import as_text, read_steps
from workbench.graphs.processing.steps import Boxes, Join, Padding, Picture, Scores, Step
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.runners.layers import Layers
from workbench.runners.processed import outputs, pictures
from workbench.runners.runner import Runner, RunnerFacts, aliases_between, facts_of, layers_of
from workbench.runners.selection import runner_for

Known = Sequence[tuple[Arrays, Arrays]]  # inputs, each with the reference's outputs


def steps_beyond(own: Sequence[Step], others: Sequence[Step]) -> Sequence[Step]:
    """Return the steps that the other side lacks. There are none if it has a kind of step that this side lacks."""
    shared, beyond = [step.kind for step in others], list[Step]()
    for step in own:
        if step.kind not in shared[:1]:
            beyond.append(step)
            continue
        del shared[0]
        if (
            isinstance(step, Boxes) and step.picture and step.picture in beyond
        ):  # the other side's boxes have yet to be moved
            names = (*step.picture.takes, step.gives[0])
            beyond[beyond.index(step.picture)] = step.picture.model_copy(update={"takes": names, "gives": names})
    return () if shared else beyond


def processed_like(reference: Runner, candidate: Runner, known: Known = ()) -> Runner:
    """Add to a reference the steps that only the candidate has. The reference isn't run on ``known`` inputs."""
    theirs, own = facts_of(candidate), facts_of(reference)
    names = aliases_between(candidate, reference)
    inputs = [dataclasses.replace(item, name=names.get(item.name, item.name)) for item in candidate.inputs]
    for step in steps_beyond(read_steps(theirs.processing), read_steps(own.processing)):
        part = _part_of(step, theirs.parts) if isinstance(step, Join) else None
        reference, known = Processed(reference, step.renamed(names), part, inputs, known), ()
    return reference


def made_by_processing(runner: Runner) -> set[str]:
    """Name the inputs and outputs that `processed_like` has given a runner."""
    return runner.made if isinstance(runner, Processed) else set()


def _part_of(step: Join, parts: Mapping[str, object]) -> Runner:
    if step.part not in parts:
        message = (
            f"{step.title} was joined to this graph, and a file doesn't hold it apart, so the reference can't get it "
            "too. Replay the recipe, and compare its result; or compare with the joined graph."
        )
        raise InputError(message, code="not-compared")
    return runner_for(parts[step.part])


class Processed(Runner):
    """Runs a reference with one step before or after it.

    Args:
        inner: The reference.
        step: The step, with the reference's names.
        part: Runs the other model, if the step joins one.
        declared: The candidate's inputs, with those names.
        known: Outputs that the reference need not compute again.
    """

    def __init__(
        self, inner: Runner, step: Step, part: Runner | None, declared: Sequence[TensorInfo], known: Known
    ) -> None:
        self._inner = inner
        self._step = step
        self._part = part
        self._declared = {tensor.name: tensor for tensor in declared}
        self._known = known

    @property
    def label(self) -> str:
        label = self._inner.label
        return label if isinstance(self._step, Padding) or label.endswith("processing") else f"{label}, with processing"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        step = self._step
        if step.kind not in ("picture", "before"):
            return self._inner.inputs
        taken, given = (step.takes[:1], step.gives[:1]) if isinstance(step, Picture) else (step.takes, step.gives)
        new = (self._declared.get(name, TensorInfo(name, "float32", None)) for name in given)
        return (*new, *(tensor for tensor in self._inner.inputs if tensor.name not in taken))

    @property
    def made(self) -> set[str]:
        """The inputs and outputs that this step and the inner ones give."""
        return {*self._step.gives, *made_by_processing(self._inner)}

    def run(self, inputs: Arrays) -> dict[str, Array]:
        step, results = self._step, self._inner_outputs(self._inner_inputs(inputs))
        if step.kind == "before":
            return results
        taken, given = (step.takes[1:], step.gives[1:]) if isinstance(step, Picture) else (step.takes, step.gives)
        missing = [name for name in taken if name not in results]
        if missing:
            raise RunError(f"The reference has no output {listing(missing)} to process.", code="not-compared")
        made = self._after([results.pop(name) for name in taken], inputs)
        return results | dict(zip(given, made, strict=True))

    def with_room(self, items: int) -> Runner:
        """Return the same runner with room for more items in each table."""
        other = copy.copy(self)
        if isinstance(self._step, Padding | Boxes):
            other._step = self._step.model_copy(update={"max_items": self._step.max_items + items})
        if isinstance(self._inner, Processed):
            other._inner = self._inner.with_room(items)
        return other

    def _inner_inputs(self, inputs: Arrays) -> Arrays:
        step = self._step
        if isinstance(step, Picture):
            return {**inputs, step.takes[0]: pictures.prepared(inputs[step.gives[0]], step)}
        if isinstance(step, Join) and step.kind == "before":
            assert self._part is not None
            made = self._part.run({own: inputs[name] for own, name in zip(step.part_gives, step.gives, strict=True)})
            return {**inputs, **{name: made[own] for own, name in zip(step.part_takes, step.takes, strict=True)}}
        return inputs

    def _inner_outputs(self, inputs: Arrays) -> dict[str, Array]:
        for arrays, results in self._known:
            if all(inputs.get(name) is array for name, array in arrays.items()):
                return dict(results)
        return dict(self._inner.run(inputs))

    def _after(self, taken: list[Array], inputs: Arrays) -> list[Array]:
        step = self._step
        if isinstance(step, Padding):
            return outputs.padded(step, taken)
        if isinstance(step, Scores):
            return outputs.ranked(step, taken[0])
        if isinstance(step, Boxes):
            return outputs.decoded(step, taken, inputs)
        if isinstance(step, Picture):
            return [pictures.in_picture(boxes, inputs[step.gives[0]], step) for boxes in taken]
        assert self._part is not None
        made = self._part.run(dict(zip(step.part_takes, taken, strict=True)))
        return [made[name] for name in step.part_gives]

    def _example(self) -> Arrays:
        """Return the inner model's example, as a picture if this step takes one."""
        example = facts_of(self._inner).example
        assert example is not None
        step = self._step
        if isinstance(step, Picture):
            return as_pictures([Batch("", example())], step.takes[0], step, self.inputs[0])[0].arrays
        return example()

    def __enter__(self) -> Self:
        for runner in filter(None, (self._inner, self._part)):
            runner.__enter__()
        return self

    def __exit__(self, *details: object) -> None:
        for runner in filter(None, (self._inner, self._part)):
            runner.__exit__(*details)

    def _layers(self, inputs: Arrays) -> Layers | None:
        return layers_of(self._inner, self._inner_inputs(inputs))

    def _facts(self) -> RunnerFacts:
        inner, part = facts_of(self._inner), self._part and facts_of(self._part)
        return RunnerFacts(
            input_names={*inner.input_names, *(tensor.name for tensor in self.inputs)},
            dtypes=lambda: {*inner.dtypes(), *(part.dtypes() if part else ())},
            former_names=inner.former_names,
            processing=as_text([*read_steps(inner.processing), self._step]),
            processor=inner.processor,
            allowed_error=inner.allowed_error,
            has_real_speed=False,
            example=self._example if inner.example and self._step.kind != "before" else None,
            recorded_batches=inner.recorded_batches,
            nudged=self._nudged if inner.nudged else None,
            with_room=self.with_room,
        )

    def _nudged(self, amount: float) -> Runner:
        nudged = facts_of(self._inner).nudged
        assert nudged is not None
        return Processed(nudged(amount), self._step, self._part, list(self._declared.values()), ())
