"""The kinds of processing. Each step ``takes`` some of a graph's inputs or outputs, and ``gives`` others for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, Self

import pydantic

from workbench.inputs.picture_settings import PictureSettings
from workbench.options.outputs import MOST_ITEMS

ItemLimit = Annotated[int, pydantic.Field(ge=1, le=MOST_ITEMS)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
HeadLayout = Literal["yolo", "yolov5", "detr", "detr_sigmoid"]
ImageType = Literal["float16", "bfloat16", "float32", "float64", "uint8"]
PictureLayout = Literal["NHWC", "NCHW", "HWC", "CHW"]


class Table(NamedTuple):
    """Outputs that have a row for each item, such as a detection.

    Attributes:
        axes: The axis of the rows in each output.
        length: The output that says how many rows are real, with one number or one for each picture. None if all are.
    """

    axes: Mapping[str, int]
    length: str | None = None

    def renamed(self, names: Mapping[str, str]) -> Table:
        """Return the table with other names for its outputs."""
        axes = {names.get(name, name): axis for name, axis in self.axes.items()}
        return Table(axes, self.length and names.get(self.length, self.length))


class _Step(pydantic.BaseModel, frozen=True, extra="forbid", defer_build=True):
    takes: tuple[str, ...] = pydantic.Field(min_length=1)
    gives: tuple[str, ...] = pydantic.Field(min_length=1)

    @property
    def table(self) -> Table | None:
        """The padded outputs that it gives, if any."""
        return None

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return the step with other names for its tensors."""
        sides = {"takes": self.takes, "gives": self.gives}
        return self.model_copy(update={key: tuple(names.get(name, name) for name in sides[key]) for key in sides})


class Padding(_Step, frozen=True):
    """Cuts or pads outputs to ``max_items`` rows along their ``axes``. It gives them again, and then their count."""

    kind: Literal["padding"] = "padding"
    axes: tuple[pydantic.NonNegativeInt, ...]
    max_items: ItemLimit

    @property
    def table(self) -> Table:
        return Table(dict(zip(self.takes, self.axes, strict=False)), self.gives[-1])


class Picture(_Step, frozen=True):
    """Computes the input that it takes from a picture. It also takes and gives the outputs that hold boxes.

    Attributes:
        layout: The axes of the picture.
        model_layout: Those of the model's input.
        dtype: The type of the model's input.
        size: The height and the width of the model's input, unless the picture isn't resized.
    """

    kind: Literal["picture"] = "picture"
    layout: PictureLayout
    bgr: bool
    model_layout: PictureLayout
    dtype: ImageType
    size: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None
    settings: PictureSettings


class Boxes(_Step, frozen=True):
    """Decodes a detector's head, and gives boxes, scores, labels and their count.

    Attributes:
        image: The input whose pixels the boxes are in. Without one, they stay in the head's own units.
        image_layout: The axes of that input.
        picture: The step that had made a picture of that input.
    """

    kind: Literal["boxes"] = "boxes"
    layout: HeadLayout
    classes_first: bool
    min_score: Share
    max_overlap: Share
    per_class: bool
    max_items: ItemLimit
    image: str | None
    image_layout: PictureLayout
    picture: Picture | None

    @property
    def table(self) -> Table:
        return Table(dict.fromkeys(self.gives[:-1], 1), self.gives[-1])

    def renamed(self, names: Mapping[str, str]) -> Self:
        image = self.image and names.get(self.image, self.image)
        changes = {"image": image, "picture": self.picture and self.picture.renamed(names)}
        return super().renamed(names).model_copy(update=changes)


class Scores(_Step, frozen=True):
    """Applies an activation to an output. It gives the result, its ``top_k`` with their labels, or only the label."""

    kind: Literal["scores"] = "scores"
    activation: Literal["softmax", "sigmoid", "none"]
    axis: int
    top_k: ItemLimit | None
    argmax: bool


class Join(_Step, frozen=True):
    """Runs another model ``before`` or ``after`` the graph.

    Attributes:
        part: The key of that model in `GraphMetadata.parts`.
        title: What to call it.
        part_takes: Its own names for the tensors that link it to the graph.
        part_gives: Its own names for the graph's new inputs or outputs.
        resizes: Whether it gives an image of another size than it takes.
    """

    kind: Literal["before", "after"]
    part: str
    title: str
    part_takes: tuple[str, ...]
    part_gives: tuple[str, ...]
    resizes: bool = False


Step = Annotated[Padding | Picture | Boxes | Scores | Join, pydantic.Field(discriminator="kind")]
