"""The requests that the parent sends to the worker, and the events that the worker sends back.

Each takes one line of a pipe. Requests are pickled: unpickling skips ``__post_init__``, so the worker gets checked
`BuildSettings` without importing pydantic. Events are JSON, so that the parent can drop a line that a crash cut short.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from workbench.engines.worker.cuda_driver import Device

if TYPE_CHECKING:  # only a build needs these, and unpickling its request imports them
    from workbench.options.build import BuildSettings
    from workbench.options.shape_ranges import Profile


@dataclass(frozen=True)
class ProbeTask:
    """A request to report which TensorRT and GPU there are. ``modules`` are the candidates, classic TensorRT first."""

    modules: list[str]


InputShapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class NodeOutput:
    """A tensor of the graph: the ``node`` that computes it, its ``index`` among that node's outputs, and its name."""

    node: str
    index: int
    name: str


@dataclass(frozen=True)
class ShapeQuery:
    """The ``tensors`` whose shapes TensorRT is to tell, once for each entry of ``inputs``."""

    tensors: list[NodeOutput]
    inputs: list[InputShapes]


@dataclass(frozen=True)
class BuildTask:
    """A request to build an engine.

    Attributes:
        modules: The installed TensorRT packages, classic first.
        onnx_file: The graph to build.
        engine_file: Where to write the engine. With None, the work ends when the graph is parsed.
        new_cache_file: Where to write the updated timing cache, if the settings name one.
        settings: The build options.
        profiles: The profiles to build. Unlike ``settings.shapes``, they include the proposed ranges.
        shape_query: What to tell about the network's shapes before the build.
        ignores_gpu: Build for TensorRT-RTX's default GPUs, even if this machine's is not among them.
    """

    modules: list[str]
    onnx_file: Path
    engine_file: Path | None
    new_cache_file: Path
    settings: BuildSettings
    profiles: list[Profile]
    shape_query: ShapeQuery | None = None
    ignores_gpu: bool = False


@dataclass(frozen=True)
class ParseTask:
    """A request to parse several graphs. The errors of each are followed by a `FileDone`."""

    modules: list[str]
    onnx_files: list[Path]


@dataclass(frozen=True)
class RunTask:
    """A request to load an engine, and then to answer each `EngineCall` that follows."""

    modules: list[str]
    engine_file: Path
    has_plugins: bool
    static_plugins: list[Path]


@dataclass(frozen=True)
class TimingPlan:
    """How many ``runs`` to time after how long a ``warmup``, and whether to time them ``by_layer`` too."""

    runs: int
    warmup: int
    by_layer: bool = False


@dataclass(frozen=True)
class EngineCall:
    """A request to run the loaded engine.

    Attributes:
        arrays_file: An .npz file with the inputs. The worker overwrites it with the outputs.
        input_names: The names of the arrays in that file, in order.
        profile: The index of the optimization profile to use.
        timing: Time the engine, and leave the file as it is.
    """

    arrays_file: Path
    input_names: list[str]
    profile: int
    timing: TimingPlan | None = None


Task = ProbeTask | BuildTask | ParseTask | RunTask  # a worker's first request
Request = Task | EngineCall


@dataclass(frozen=True)
class ParsedTensor:
    """An input or output of the network, with TensorRT's name for its type and -1 for each dynamic axis."""

    name: str
    dtype: str
    shape: list[int]


@dataclass(frozen=True)
class Started:
    """TensorRT is imported, and the task begins."""

    module: str
    version: str
    gpu: Device | None


@dataclass(frozen=True)
class NoGpu:
    """The machine has no GPU that works. Every task begins with this event, or with the `Device`."""

    reason: str


@dataclass(frozen=True)
class Unusable:
    """An installed TensorRT package can't be used, so the next one is tried."""

    module: str
    reason: str


@dataclass(frozen=True)
class Logged:
    """A warning or an error from TensorRT's logger."""

    text: str
    is_error: bool


@dataclass(frozen=True)
class ParserError:
    """An error from TensorRT's ONNX parser. The fields have TensorRT's names, and are the keys of `BuildError.raw`."""

    code: str
    desc: str
    node: int
    node_name: str
    node_operator: str
    file: str
    func: str
    line: int
    local_function_stack: list[str]


@dataclass(frozen=True)
class Parsed:
    """The parser accepted the graph."""

    inputs: list[ParsedTensor]
    outputs: list[ParsedTensor]


@dataclass(frozen=True)
class FileDone:
    """The parser has finished with one file of a `ParseTask`."""


@dataclass(frozen=True)
class ShapesTold:
    """The answer to a `ShapeQuery`: for each of its inputs, the shapes that TensorRT knows, with -1 for open sizes."""

    shapes: list[dict[str, list[int]]]


@dataclass(frozen=True)
class SettingRefused:
    """A setting can't be met, so nothing is built."""

    text: str


@dataclass(frozen=True)
class WriteFailed:
    """The engine was built, and its file can't be written."""

    reason: str


@dataclass(frozen=True)
class SettingIgnored:
    """A setting can't be met, and the build goes on without it."""

    text: str


@dataclass(frozen=True)
class Progress:
    """What the builder is doing, and the share of the build that is ``done``, from 0 to 1."""

    activity: str
    done: float


@dataclass(frozen=True)
class Planned:
    """The engine's layers: TensorRT-RTX's log message about them, or the JSON from classic TensorRT's inspector."""

    layers: str


@dataclass(frozen=True)
class MemoryNeeded:
    """The bytes that the engine needs for one ``purpose``, Weights or Activation. The latter comes for each profile."""

    purpose: str
    size: int


@dataclass(frozen=True)
class Built:
    """The engine file is written. It lacks the ``static_plugins``. ``ignores_gpu`` is as in the task."""

    static_plugins: list[str]
    ignores_gpu: bool


@dataclass(frozen=True)
class Ready:
    """The engine is loaded. ``layers`` is the JSON text from TensorRT's engine inspector."""

    layers: str


@dataclass(frozen=True)
class Ran:
    """The answer to an `EngineCall`, whose file now holds the outputs in the order of ``output_names``."""

    output_names: list[str]


@dataclass(frozen=True)
class Timed:
    """The answer to an `EngineCall` with a plan: the ``ms`` of the first run and the timed ones, and of the layers."""

    ms: list[float]
    layers: str
    layer_ms: dict[str, float]


Event = (
    Device
    | NoGpu
    | Unusable
    | Started
    | Logged
    | ParserError
    | Parsed
    | FileDone
    | ShapesTold
    | SettingRefused
    | SettingIgnored
    | Progress
    | Planned
    | MemoryNeeded
    | Built
    | WriteFailed
    | Ready
    | Ran
    | Timed
)
Send = Callable[[Event], None]

_EVENT_CLASSES: dict[str, type[Event]] = {event_class.__name__: event_class for event_class in get_args(Event)}


def encode_request(request: Request) -> str:
    """Write a request as one line, without the line end."""
    return base64.b64encode(pickle.dumps(request)).decode("ascii")


def decode_request(line: bytes) -> Any:
    """Read a request. Unpickling can run code, so the line must come from the parent process."""
    return pickle.loads(base64.b64decode(line))


def encode_event(event: Event) -> str:
    """Write an event as one line of JSON, without the line end."""
    return json.dumps({"event": type(event).__name__, **dataclasses.asdict(event)})


def decode_event(line: str) -> Event:
    """Read an event."""
    fields = json.loads(line)
    event_class = _EVENT_CLASSES[fields.pop("event")]
    if event_class is Started and fields["gpu"] is not None:
        fields["gpu"] = Device(**fields["gpu"])
    if event_class is Parsed:
        fields = {side: [ParsedTensor(**tensor) for tensor in tensors] for side, tensors in fields.items()}
    return event_class(**fields)
