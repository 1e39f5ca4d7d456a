"""The edit that lets a graph take pictures as they come from a camera or a file."""

from __future__ import annotations

import functools
import re
from dataclasses import KW_ONLY
from typing import Annotated, Literal, cast

import numpy as np
import onnx_ir as ir
import pydantic

from workbench.edits.arguments.types import AnyCase, Floats, Name, Names, Ratio, Sides
from workbench.edits.builder.formulas import FLOAT, along
from workbench.edits.builder.terms import Term, as_term
from workbench.edits.edit import Edit, edit
from workbench.edits.fixes.lowering import term_of
from workbench.edits.inputs_outputs import SetDimension
from workbench.edits.processing import ends, placement
from workbench.errors import EditError, listing
from workbench.graphs.draft import Draft
from workbench.graphs.formats.dtypes import DTYPES, dtype_name
from workbench.graphs.nodes import describe_value
from workbench.graphs.processing.pictures import as_pictures
from workbench.graphs.processing.record import add_step, steps_of
from workbench.graphs.processing.steps import Boxes, ImageType, Picture, PictureLayout
from workbench.inputs import picture_settings
from workbench.inputs.axis_limits import AxisLimits
from workbench.inputs.picture_settings import Filter, PictureSettings, Resizing

_LARGEST_PICTURE = 4096  # the bound of a free side, which an engine is then built for
_LARGEST_SIDE = 2**15
_SETTINGS = ("resize", "interpolation", "antialias", "fill", "scale", "mean", "std")


@edit
class PrepareImage(Edit):
    """Make an image input take pictures with values from 0 to 255, and resize and normalise them in the graph.

    Each value becomes ``(value * scale - mean) / std``. What isn't given is taken from the library that the model was
    exported from: timm, torchvision or transformers. Without one, pictures are stretched and divided by 255.

    Attributes:
        input: The input, which keeps its name. By default, the only one that looks like an image.
        layout: The axes of the pictures: ``NHWC``, ``NCHW``, ``HWC`` or ``CHW``. By default the channels come last.
        bgr: Whether their channels are in OpenCV's order, the reverse of the model's.
        dtype: Their type.
        picture_size: Their height and width. By default, any up to 4096.
        resize: ``stretch``, ``letterbox`` (fit inside, and add bars), ``crop`` (keep the middle) or ``none``.
        size: The height and width to resize to, if the input's are dynamic. By default, the example's.
        interpolation: ``nearest``, ``bilinear`` or ``bicubic``.
        antialias: Average when shrinking, as Pillow does and OpenCV doesn't.
        fill: The value of the bars, by default 114.
        scale: The first factor.
        mean: One number, or one for each of the model's channels.
        std: The same.
        boxes: The outputs that hold corners in the input's pixels, which are moved to the picture's. By default, those
            named ``boxes``.
    """

    _: KW_ONLY
    input: Name | None = None
    layout: Annotated[PictureLayout, pydantic.BeforeValidator(lambda text: str(text).strip().upper())] | None = None
    bgr: bool = False
    dtype: Annotated[Literal["uint8", "float32"], AnyCase] = "uint8"
    picture_size: Sides | None = None
    resize: Annotated[Resizing, AnyCase] | None = None
    size: Sides | None = None
    interpolation: Annotated[Filter, AnyCase] | None = None
    antialias: bool | None = None
    fill: pydantic.FiniteFloat | None = None
    scale: Annotated[Ratio, pydantic.Field(gt=0)] | None = None
    mean: Floats | None = None
    std: Floats | None = None
    boxes: Names | None = None

    def __str__(self) -> str:
        return f"Take {self.dtype} pictures as {self.input or 'the input'}"

    def _change(self, draft: Draft) -> None:
        ends.prepare(draft)
        image = ends.chosen(draft, self.input, "input", ends.images_of(draft), "the image")
        name, model_layout = image.name or "", ends.layout_of(image)
        if any(isinstance(step, Picture) and step.gives[0] == name for step in steps_of(draft.model)):
            raise EditError(f"{name} takes pictures already; undo that step first.", code="edit-not-applicable")
        own = _library_settings(draft, name)
        step = self._step(draft, image, model_layout, own)
        for axis, size in zip("HW", step.size or self._picture_sides or (), strict=False):
            if _size(image, model_layout, axis) != size:
                draft.apply(SetDimension(name, model_layout.index(axis), size))
        if "N" in model_layout and "N" not in step.layout and _size(image, model_layout, "N") != 1:
            draft.apply(SetDimension(name, 0, 1))
        pictures = self._new_input(draft, image, step)
        with ends.building(draft, "picture", image) as builder, builder.in_full_precision():
            source = term_of(builder, pictures)
            ends.feed(draft, image, _prepared(source, step).value)
            old = [draft.tensor(output) for output in step.takes[1:]]
            moved = {
                value.name or "": ends.like(placement.in_picture(term_of(builder, value), source, step), value)
                for value in old
            }
            ends.replace_outputs(draft, old, moved)
        original = draft.former_names.get(name, name)
        usable = [batch for batch in draft.batches if original in batch.arrays]
        draft.batches = tuple(as_pictures(usable, original, step, describe_value(pictures)))
        add_step(draft.model, step)
        unmoved = [item.name or "" for item in draft.model.graph.outputs if _holds_boxes(item) and step.size]
        remark = _description(pictures, step, from_library=own is not None)
        if unmoved and not step.takes[1:]:
            remark += f" Any boxes in {listing(unmoved)} stay as the model gives them, unless you name them in boxes."
        draft.remark(remark, code="processing-added")

    @property
    def _picture_sides(self) -> tuple[int, int] | None:
        return _sides(self.picture_size, "picture_size")

    def _step(self, draft: Draft, image: ir.Value, model_layout: PictureLayout, own: PictureSettings | None) -> Picture:
        name, channels = image.name or "", _size(image, model_layout, "C")
        given = {key: getattr(self, key) for key in _SETTINGS if getattr(self, key) is not None}
        base = own or PictureSettings(scale=1 if image.dtype == ir.DataType.UINT8 else 1 / 255)
        if (
            own is None
            and self.size is None
            and not all(isinstance(_size(image, model_layout, at), int) for at in "HW")
        ):
            given.setdefault("resize", "none")
        settings = base.model_copy(update=given)
        if any(len(values) not in (1, channels) for values in (settings.mean, settings.std)) or min(settings.std) <= 0:
            message = f"mean and std need one number each, or {channels}, and those of std must be above 0."
            raise EditError(message, code="bad-edit-argument")
        if max(settings.mean) > 255 * settings.scale or not 0 <= settings.fill <= 255:
            message = (
                f"After scaling, values reach {255 * settings.scale:g}, and mean can't be above that: for a mean "
                "from 0 to 255, pass scale=1. fill is from 0 to 255."
            )
            raise EditError(message, code="bad-edit-argument")
        size = self._size(draft, image, model_layout, settings)
        names = (name, *(self._box_outputs(draft, image) if size else ()))
        return Picture(
            takes=names,
            gives=names,
            layout=self.layout or ("NHWC" if "N" in model_layout else "HWC"),
            bgr=self.bgr,
            model_layout=model_layout,
            dtype=cast(ImageType, dtype_name(image.dtype)),
            size=size,
            settings=settings.for_size(size if settings.resize == base.resize else None),
        )

    def _size(
        self, draft: Draft, image: ir.Value, layout: PictureLayout, settings: PictureSettings
    ) -> tuple[int, int] | None:
        """Choose the size to resize to, and refuse one that the input doesn't take."""
        is_resized = settings.resize != "none"
        if self.size and not is_resized:
            raise EditError("size has no meaning with resize='none'; leave one of them out.", code="bad-edit-argument")
        declared = [_size(image, layout, axis) for axis in "HW"]
        wanted = _sides(self.size, "size") if is_resized else self._picture_sides
        if is_resized and wanted is None:
            original = draft.former_names.get(image.name or "", image.name or "")
            seen = [batch.arrays[original].shape for batch in draft.batches[:1] if original in batch.arrays]
            usual = [seen[0][layout.index(axis)] for axis in "HW"] if seen else settings.size or (None, None)
            height, width = (
                side if isinstance(side, int) else other for side, other in zip(declared, usual, strict=True)
            )
            if height is None or width is None:
                raise EditError(
                    f"{describe_value(image)} takes many sizes; choose one with size.", code="missing-argument"
                )
            wanted = height, width
        limits = AxisLimits.from_metadata(draft.model.metadata_props)
        for side, size in zip(declared, wanted or (), strict=False):
            if not (side == size if isinstance(side, int) else limits.allows(str(side), size)):
                raise EditError(f"{describe_value(image)} doesn't take a side of {size}.", code="bad-edit-argument")
        return wanted if is_resized else None

    def _box_outputs(self, draft: Draft, image: ir.Value) -> list[str]:
        if self.boxes is None and ends.is_resized_by_part(draft, image):
            return []
        if self.boxes is None:
            decoded = [step for step in steps_of(draft.model) if isinstance(step, Boxes)]
            in_pixels = {step.gives[0]: step.image is not None for step in decoded}
            named = (value.name or "" for value in draft.model.graph.outputs if _holds_boxes(value))
            return [name for name in named if in_pixels.get(name, re.fullmatch(r"(.*\.)?boxes", name))]
        for name in self.boxes:
            if not _holds_boxes(value := ends.chosen(draft, name, "output", (), "")):
                raise EditError(
                    f"{describe_value(value)} has no rows that begin with four corners.", code="bad-edit-argument"
                )
        return list(dict.fromkeys(self.boxes))

    def _new_input(self, draft: Draft, image: ir.Value, step: Picture) -> ir.Value:
        sizes: dict[str, ends.Dimension] = {"N": 1} | {
            at: _size(image, step.model_layout, at) for at in step.model_layout
        }
        if step.size:
            stem = re.sub(r"\W", "_", f"picture_{image.name}") if len(ends.images_of(draft)) > 1 else "picture"
            names = f"{stem}_height", f"{stem}_width"
            sizes["H"], sizes["W"] = self._picture_sides or names
            if not self.picture_size:
                known = AxisLimits.from_metadata(draft.model.metadata_props).bounds
                bounds = {
                    name: (1, max(_LARGEST_PICTURE, 2 * side)) for name, side in zip(names, step.size, strict=True)
                }
                draft.model.metadata_props.update(AxisLimits({**known, **bounds}).as_metadata())
        shape = ir.Shape([sizes[axis] for axis in step.layout])
        pictures = ir.Value(name=image.name, type=ir.TensorType(DTYPES[self.dtype]), shape=shape)
        image.name = draft.tensor_names.like(f"{image.name}_replaced")
        inputs = draft.model.graph.inputs
        inputs.insert(inputs.index(image), pictures)
        return pictures


def _prepared(pictures: Term, step: Picture) -> Term:
    settings = step.settings
    pixels = _in_layout(pictures.cast(FLOAT), step.layout, "NCHW")
    if step.size:
        spans = list(enumerate(placement.spans_of(pictures, step), 2))
        for axis, span in spans:
            pixels = placement.resized(pixels, axis, span, settings)
        pixels = pixels.clip(0, 255) if settings.interpolation == "bicubic" else pixels
        if settings.resize == "letterbox":
            for axis, span in spans:
                pixels = placement.with_bars(pixels, axis, span, settings.fill)
    constant = functools.partial(as_term, pictures.builder)
    if step.bgr:
        channels = pictures.builder.size(pictures.value, step.layout.index("C"))
        pixels = pixels.take(constant(np.array([2, 1, 0, 3][:channels] if channels > 1 else [0])), 1)
    pixels = pixels * settings.scale
    if any(settings.mean):
        pixels = pixels - along(constant(np.array(settings.mean), FLOAT), 1, 4)
    if set(settings.std) != {1}:
        pixels = pixels / along(constant(np.array(settings.std), FLOAT), 1, 4)
    pixels = pixels.op("Round").clip(0, 255) if step.dtype == "uint8" else pixels
    return _in_layout(pixels, "NCHW", step.model_layout).cast(DTYPES[step.dtype])


def _in_layout(pixels: Term, old: str, new: str) -> Term:
    pixels, old = (pixels, old) if "N" in old else (pixels.unsqueeze(0), f"N{old}")
    pixels = pixels.transpose(*map(old.index, "N" + new.removeprefix("N")))
    return pixels if "N" in new else pixels.squeeze(0)


def _size(image: ir.Value, layout: PictureLayout, axis: str) -> ends.Dimension:
    assert image.shape is not None
    return image.shape[layout.index(axis)]


def _sides(given: tuple[int, ...] | None, name: str) -> tuple[int, int] | None:
    if given and not all(1 <= side <= _LARGEST_SIDE for side in given):
        raise EditError(f"{name} needs a height and a width from 1 to {_LARGEST_SIDE:,}.", code="bad-edit-argument")
    return (given[0], given[-1]) if given else None


def _holds_boxes(value: ir.Value) -> bool:
    """The corners may be followed by a score and a label."""
    shape = list(value.shape or ())
    is_float = value.dtype is not None and value.dtype.is_floating_point()
    return is_float and len(shape) > 1 and (shape[-1] in (4, 5, 6) or not isinstance(shape[-1], int))


def _library_settings(draft: Draft, name: str) -> PictureSettings | None:
    known = picture_settings.from_metadata(draft.model.metadata_props)
    return known.get(name) or known.get(draft.former_names.get(name, name))


def _description(pictures: ir.Value, step: Picture, *, from_library: bool) -> str:
    settings = step.settings
    sentences = [f"The input is now {describe_value(pictures)}{', in BGR' if step.bgr else ''}."]
    if step.size:
        sizes = [f"{height}×{width}" for height, width in filter(None, (settings.resize_to, step.size))]
        method = f"antialiased {settings.interpolation}" if settings.antialias else settings.interpolation
        verb = {"stretch": "stretched to", "letterbox": "letterboxed to", "crop": "scaled to cover"}[settings.resize]
        sentences.append(f"It is {verb} {' and cropped to '.join(sizes)} ({method}).")
    mean, std = (", ".join(f"{number:g}" for number in numbers) for numbers in (settings.mean, settings.std))
    sentences.append(
        f"Its values are divided by {1 / settings.scale:g}, and normalised with mean {mean} and std {std}."
    )
    sentences.append(
        "What was not given comes from the model's library."
        if from_library
        else "No library's values are known for this input, so check that these are the model's."
    )
    if step.takes[1:]:
        sentences.append(f"The corners in {listing(step.takes[1:])} are moved to the picture's pixels.")
    return " ".join(sentences)
