"""Parsing optimization profiles, given as numbers or in the syntax of trtexec and Polygraphy."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.errors import InputError

Shape = tuple[int, ...]
ShapeRange = tuple[Shape, Shape, Shape]
Profile = dict[str, ShapeRange]
GivenShapes = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]

_BOUNDS = ("min", "opt", "max")
_LONGEST_TEXT = 100_000
_SIZES = r"[\[(][-\d\s,]*[\])]|-?\d+(?:[x×]-?\d+)*|scalar"
_TOKEN = re.compile(
    r"""[\s,;\\]*(?:
        (?:(?:--)?(?:trt[-_])?(?P<bound>min|opt|max)(?:[-_]?shapes)?|--(?:input[-_])?shapes)(?:\s*=\s*|:?\s+)(?:["'](?![^"']*["']:))?(?![\d\[(])
      | (?P<name>'[^']*'|"[^"]*"|[^\s,;"']{1,500}?)\s*[:=]\s*(?P<sizes>"""
    + _SIZES
    + r""")["']?(?=[\s,;]|$))""",
    re.I | re.X,
)
_EXAMPLE = "min=INPUT:1x8 opt=INPUT:2x8 max=INPUT:4x8"


def read_profiles(given: GivenShapes | None) -> list[Profile]:
    """Read one profile or a list of them. They are not checked against a graph yet."""
    profiles = [given] if isinstance(given, str | Mapping) else given or []
    if not isinstance(profiles, Sequence) or not all(isinstance(item, str | Mapping) for item in profiles):
        raise InputError(
            f"shapes takes a dict by input name, text such as {_EXAMPLE!r}, or a list of those.", code="bad-shapes"
        )
    parsed = [_read_profile(item) for item in profiles]
    return [profile for profile in parsed if profile]


def _read_profile(given: str | Mapping[str, Any]) -> Profile:
    if isinstance(given, Mapping) and given and all(_is_bound(key, value) for key, value in given.items()):
        given = " ".join(f"{key}={value}" for key, value in given.items())
    by_input = _from_text(given) if isinstance(given, str) else given
    return {str(name): _read_range(str(name), shapes) for name, shapes in by_input.items()}


def _is_bound(key: str, value: Any) -> bool:
    return str(key).lower() in _BOUNDS and isinstance(value, str) and ":" in value


def _from_text(text: str) -> dict[str, Any]:
    """Return each input's shapes, still as text: by bound if the text names bounds, and otherwise as a list."""
    text = text.strip()
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"shapes is longer than the limit of {_LONGEST_TEXT:,} characters.", code="past-limit")
    bound = ""
    at = 0
    found: dict[str, list[tuple[str, str]]] = {}
    while at < len(text.rstrip(",;")):
        token = _TOKEN.match(text, at)
        if not token:
            raise InputError(
                f"shapes can't be read from {text[at:].strip()[:40]!r} on; write {_EXAMPLE}.", code="bad-shapes"
            )
        if token["name"]:
            found.setdefault(token["name"].strip("'\""), []).append((bound, token["sizes"]))
        else:
            bound = (token["bound"] or "opt").lower()
        at = token.end()
    return {name: _by_bound(name, entries) for name, entries in found.items()}


def _by_bound(name: str, entries: list[tuple[str, str]]) -> dict[str, str] | list[str]:
    by_bound = dict(entries)
    if any(bound for bound, _ in entries) and len(by_bound) < len(entries):
        raise InputError(f"shapes gives {name} twice; several profiles go in a list.", code="bad-shapes")
    first_bound, _ = entries[0]
    return by_bound if first_bound else [sizes for _, sizes in entries]


def _read_range(name: str, given: Any) -> ShapeRange:
    """Read three shapes, or one that stands for all three."""
    try:
        shapes = [_read_shape(shape) for shape in _split_range(name, given)]
        if len(shapes) == 1:
            return shapes[0], shapes[0], shapes[0]
        smallest, usual, largest = shapes
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"shapes[{name!r}] must be three shapes (min, opt and max), or one for all three.", code="bad-shapes"
        ) from error
    return smallest, usual, largest


def _split_range(name: str, given: Any) -> list[Any]:
    """Split what was given for one input into its shapes. Text that holds anything else gives none."""
    if isinstance(given, Mapping):
        bounds = {str(key).lower(): value for key, value in given.items()}
        missing = [key for key in _BOUNDS if key not in bounds]
        if missing and bounds.keys() != {"opt"}:
            message = f"shapes lacks the {' and '.join(missing)} of {name}; give all three, or opt alone."
            raise InputError(message, code="bad-shapes")
        return [bounds[key] for key in _BOUNDS if key in bounds]
    if isinstance(given, str):
        other_text = re.sub(rf"{_SIZES}|[\s,;]|\.\.", "", given, flags=re.I)
        if other_text:
            return []
        # Without an x or a bracket, commas separate the sizes of one shape.
        return re.findall(_SIZES, given, re.I) if re.search(r"[x×\[(]", given, re.I) else [given]
    is_one_shape = all(hasattr(size, "__index__") and not hasattr(size, "__len__") for size in given)
    return [given] if is_one_shape else list(given)


def _read_shape(given: Any) -> Shape:
    if isinstance(given, str):
        sizes = re.split(r"[x×,\s]+", given.lower().replace("scalar", "").rpartition(":")[2].strip(" [](),"))
        return tuple(map(int, filter(None, sizes)))
    return tuple(map(operator.index, given))


def profile_text(profile: Profile) -> str:
    """Write a profile so that `read_profiles` reads it."""
    return " ".join(
        f"{bound}={','.join(_shape_text(name, shapes[index]) for name, shapes in profile.items())}"
        for index, bound in enumerate(_BOUNDS)
    )


def _shape_text(name: str, shape: Shape) -> str:
    quoted = f"'{name}'" if re.search(r"[\s,;]", name) else name
    return f"{quoted}:{'x'.join(map(str, shape)) or 'scalar'}"
