"""Profiles as people give them: as numbers, or spelt as for trtexec and Polygraphy."""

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
_EXAMPLE = "min=audio:1x1000 opt=audio:1x16000 max=audio:1x48000"


def read_profiles(given: GivenShapes | None) -> list[Profile]:
    """Read one profile or a list of them. Nothing is held against a graph yet."""
    profiles = [given] if isinstance(given, str | Mapping) else given or []
    if not isinstance(profiles, Sequence) or not all(isinstance(item, str | Mapping) for item in profiles):
        raise InputError(
            f"shapes takes a dict by input name, text such as {_EXAMPLE!r}, or a list of those.", code="bad-shapes"
        )
    return [profile for item in profiles if (profile := _read_profile(item))]


def _read_profile(given: str | Mapping[str, Any]) -> Profile:
    if isinstance(given, Mapping) and given and all(_is_bound(key, value) for key, value in given.items()):
        given = " ".join(f"{key}={value}" for key, value in given.items())
    by_input = _from_text(given) if isinstance(given, str) else given
    return {str(name): _read_range(str(name), shapes) for name, shapes in by_input.items()}


def _is_bound(key: str, value: Any) -> bool:
    return str(key).lower() in _BOUNDS and isinstance(value, str) and ":" in value


def _from_text(text: str) -> dict[str, Any]:
    if len(text := text.strip()) > _LONGEST_TEXT:
        raise InputError(f"shapes is longer than the limit of {_LONGEST_TEXT:,} characters.", code="past-limit")
    bound, at = "", 0
    found: dict[str, list[tuple[str, str]]] = {}
    while at < len(text.rstrip(",;")):
        if not (token := _TOKEN.match(text, at)):
            raise InputError(
                f"shapes can't be read from {text[at:].strip()[:40]!r} on; write {_EXAMPLE}.", code="bad-shapes"
            )
        if token["name"]:
            found.setdefault(token["name"].strip("'\""), []).append((bound, token["sizes"]))
        else:
            bound = (token["bound"] or "opt").lower()
        at = token.end()
    for name, entries in found.items():
        if any(bound for bound, _ in entries) and len(dict(entries)) < len(entries):
            raise InputError(f"shapes gives {name} twice; several profiles go in a list.", code="bad-shapes")
    return {
        name: dict(entries) if entries[0][0] else [sizes for _, sizes in entries] for name, entries in found.items()
    }


def _read_range(name: str, given: Any) -> ShapeRange:
    """Read three shapes, or one that stands for all three."""
    try:
        if isinstance(given, Mapping):
            bounds = {str(key).lower(): value for key, value in given.items()}
            if bounds.keys() != {"opt"} and (missing := [key for key in _BOUNDS if key not in bounds]):
                raise InputError(
                    f"shapes lacks the {' and '.join(missing)} of {name}; give all three, or opt alone.",
                    code="bad-shapes",
                )
            shapes = [bounds[key] for key in _BOUNDS if key in bounds]
        elif isinstance(given, str):
            shapes = re.findall(_SIZES, given, re.I) if re.search(r"[x×\[(]", given, re.I) else [given]
            shapes = shapes if not re.sub(rf"{_SIZES}|[\s,;]|\.\.", "", given, flags=re.I) else []
        else:
            shapes = (
                [given] if all(hasattr(size, "__index__") and not hasattr(size, "__len__") for size in given) else given
            )
        smallest, usual, largest = map(_read_shape, list(shapes) * (3 if len(shapes) == 1 else 1))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"shapes[{name!r}] must be three shapes (min, opt and max), or one for all three.", code="bad-shapes"
        ) from error
    return smallest, usual, largest


def _read_shape(given: Any) -> Shape:
    if isinstance(given, str):
        sizes = re.split(r"[x×,\s]+", given.lower().replace("scalar", "").rpartition(":")[2].strip(" [](),"))
        return tuple(map(int, filter(None, sizes)))
    return tuple(map(operator.index, given))
