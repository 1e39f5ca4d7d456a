"""pipeline.json: the parts of a model, how they connect, and the verdict on the whole."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic

from workbench.errors import LoadError, listing
from workbench.file_formats import FileFormat, StoredFinding
from workbench.options.shape_ranges import Profile
from workbench.saving.rule import Output
from workbench.saving.transaction import replacing

FORMAT = FileFormat("onnx-workbench pipeline", 1, "description of a pipeline")
FILE_NAME = "pipeline.json"

PartName = Annotated[str, pydantic.Field(pattern=r"^\w+$")]  # it becomes the name of files
Status = Literal["waiting", "converting", "converted", "up to date", "edited", "blocked", "failed"]
Verdict = Literal["match", "mismatch", "inconclusive"]
Tokens = tuple[pydantic.NonNegativeInt, ...]


class StoredPart(pydantic.BaseModel, frozen=True):
    """One part.

    Attributes:
        shapes: Its engine's profiles.
        fingerprint: Sums up the PyTorch side and the options that its graph was made from.
        written_hash: The hash of the graph as the conversion wrote it.
        checked_hash: That of the graph which the verdicts are about. It differs if the person has edited it.
    """

    name: PartName
    status: Status = "waiting"
    precision: str = "fp32"
    verdict: Verdict | None = None
    reason: str = ""
    findings: tuple[StoredFinding, ...] = ()
    shapes: tuple[Profile, ...] = ()
    fingerprint: str = ""
    written_hash: str = ""
    checked_hash: str = ""

    @property
    def has_graph(self) -> bool:
        """Whether the last conversion has left a graph for it."""
        return self.status not in ("waiting", "converting", "failed")


class Rules(pydantic.BaseModel, frozen=True):
    """How the next token is chosen. The fields are those of transformers' GenerationConfig."""

    eos_token_id: Tokens = ()
    pad_token_id: int | None = None
    forced_bos_token_id: pydantic.NonNegativeInt | None = None
    forced_eos_token_id: Tokens = ()
    suppress_tokens: Tokens = ()
    begin_suppress_tokens: Tokens = ()
    bad_words_ids: tuple[Tokens, ...] = ()
    repetition_penalty: pydantic.PositiveFloat = 1
    no_repeat_ngram_size: pydantic.NonNegativeInt = 0
    encoder_no_repeat_ngram_size: pydantic.NonNegativeInt = 0
    min_length: int = 0
    min_new_tokens: int | None = None
    max_length: int | None = None
    max_new_tokens: int | None = None


class CacheEntry(pydantic.BaseModel, frozen=True):
    """An input that gets an ``output`` of the step before, and at first zeros of ``dtype`` and ``empty_shape``.

    That shape lacks the batch axis.
    """

    output: str
    dtype: Literal["float32", "float16", "bfloat16", "float64", "int64", "int32", "bool"]
    empty_shape: tuple[pydantic.NonNegativeInt, ...]


class Generation(pydantic.BaseModel, frozen=True):
    """How parts generate tokens.

    Attributes:
        encoder: The part that runs once, if there is one.
        first_step: The part that reads the prompt.
        later_steps: The part that reads each new token. It is mostly the same.
        encoded: The encoder's output that goes into each input of the steps.
        cache: The inputs that carry the cache from step to step.
        prompt: The tokens that a decoder starts with after an encoder.
        languages: If there are any, the prompt's second token is the likeliest of these.
        returns_text_only: Whether the result lacks the prompt and the final token, as Whisper's does.
    """

    encoder: PartName | None = None
    first_step: PartName
    later_steps: PartName
    max_context: pydantic.PositiveInt
    encoded: dict[str, str] = {}
    cache: dict[str, CacheEntry]
    prompt: Tokens = ()
    languages: Tokens = ()
    returns_text_only: bool = False
    rules: Rules


class Calls(pydantic.BaseModel, frozen=True):
    """A ``part`` that is called some ``times`` in a row, in the place of the ``method`` of the model."""

    part: PartName
    method: str
    times: int


class PipelineFile(pydantic.BaseModel, frozen=True):
    """The file. A model that generates tokens has ``generation``, and any other the first of its ``calls``.

    The parts that are ``left_over`` are those of earlier conversions, whose files are still in the folder.
    """

    format: str = FORMAT.name
    version: Literal[1] = 1
    model: str
    verdict: Verdict = "inconclusive"
    reason: str = "The conversion has not finished."
    findings: tuple[StoredFinding, ...] = ()
    parts: tuple[StoredPart, ...]
    generation: Generation | None = None
    calls: tuple[Calls, ...] = ()
    left_over: tuple[StoredPart, ...] = ()

    @pydantic.model_validator(mode="after")
    def _has_the_parts_that_generate(self) -> Self:
        used = self.generation and {self.generation.encoder, self.generation.first_step, self.generation.later_steps}
        if used and used - {None, *(part.name for part in self.parts)}:
            raise ValueError("generation names a part that is not listed")
        return self

    @classmethod
    def read(cls, folder: Path) -> PipelineFile:
        """Read a folder's file, or raise LoadError."""
        path = folder / FILE_NAME
        if not is_pipeline(folder):
            message = f"There is no {path}; `workbench convert --parts` and wb.convert_parts write it."
            raise LoadError(message, code="missing-file")
        try:
            return FORMAT.read(path.read_bytes(), cls, str(path))
        except OSError as error:
            raise LoadError(f"Can't read {path}: {error.strerror}.", code="unreadable-file") from error

    def write(self, folder: Path, *, overwrite: bool) -> None:
        """Write the file."""
        with replacing(pipeline_output(folder), overwrite=overwrite) as scratch:
            scratch.write_text(self.model_dump_json(indent=2), "utf-8")

    def shapes_by_graph(self, folder: Path) -> dict[Path, list[Profile]]:
        """Return the profiles of each part's ONNX file, or raise LoadError if a part has none."""
        lacking = [part.name for part in self.parts if not part.has_graph]
        if lacking:
            message = f"{folder} has no graph of {listing(lacking)}. Convert the model again, or name one ONNX file."
            raise LoadError(message, code="missing-file")
        return {folder / f"{part.name}.onnx": list(part.shapes) for part in self.parts}

    def with_part(self, new: StoredPart) -> PipelineFile:
        """Return the same with another state of one part."""
        return self.model_copy(update={"parts": tuple(new if old.name == new.name else old for old in self.parts)})


def is_pipeline(folder: Path) -> bool:
    """Return whether a folder holds a model in parts."""
    return (folder / FILE_NAME).is_file()


def pipeline_output(folder: Path) -> Output:
    """Describe the file for a save."""
    return Output(folder / FILE_NAME, FORMAT.objection)
