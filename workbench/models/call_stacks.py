"""The part of a call stack that lies inside a model."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Sequence

from workbench.models import signature
from workbench.source_lines import SourceLine, is_layer, is_model_code, source_line

_is_model_code = functools.lru_cache(maxsize=4096)(is_model_code)


def model_frames(stack: Sequence[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Return the frames inside the call of the model that belong to its own code or to torch.nn's layers."""
    entry = next((index for index, frame in enumerate(stack) if frame.filename == signature.__file__), len(stack))
    return [
        frame
        for frame in stack[entry:]
        if _is_model_code(frame.filename) or (frame.name == "forward" and is_layer(frame.filename))
    ]


def current_stack() -> tuple[SourceLine, ...]:
    """Return the model's lines that are running now, outermost first."""
    frames = [
        traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name, lookup_line=False)
        for frame, line in traceback.walk_stack(sys._getframe())
    ]
    return tuple(source_line(frame.filename, frame.lineno or 0, frame.name) for frame in model_frames(frames[::-1]))
