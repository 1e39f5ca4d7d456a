"""TensorRT's messages in plain words."""

from __future__ import annotations

import re

# Follows many errors on a machine without a driver, and is never their cause.
DRIVER_NOISE = re.compile(r"cudaError 35|driver (version is )?insufficient|Cuda Runtime \(In catchCudaError", re.I)
_CLUTTER = [
    re.compile(pattern)
    for pattern in (
        r" ?\[checkMacros\.cpp::catchCudaError.*",
        r"^.*Error Code \d+: [\w ]+ \(",
        r" In \S+ at \S+:\d+.*",
        r"^.*(?:CHECK\(.*?\)|Assertion \S+) failed\.\s*",
        r'^.*&& "|"$',
        r"^Assertion failed: .*?: (?=[A-Z])",
        r"^Profile k\w+ values are not self-consistent\. ",
        r"^\[\w+\.(?:cpp|h):.*?\] ",
        r"^Invalid Node - \S+ ",
        r"\bI\w+Layer ",
        r"\(See https?:.*",
    )
]
# A pattern in TensorRT's message, what it means, and what to do if that is the same for any node.
_MEANINGS = [
    (
        "equal ranks",
        "its branches give results of different rank.",
        "This often comes from squeezing a dynamic axis. Fix that axis's size, or take its first element instead.",
    ),
    (
        "UINT8 types for intermediate|type is UInt8",
        "uint8 may only be an input or an output.",
        "Use int32 between nodes.",
    ),
    (
        "Antialiasing is not supported",
        "it doesn't support the attribute antialias=1.",
        "Resize before the model, or without antialiasing, which changes the result.",
    ),
    ("must have same input types", "its inputs have different types.", "Cast them to one type."),
    ("reduction type|with reduction", "it doesn't support the attribute reduction.", None),
    (
        "Attention operation was not supported",
        "it has no kernel for these shapes and types.",
        "Export at opset 20, where attention is made of basic operators, or convert to fp16.",
    ),
    ("Non-zero zero point", "it takes only a zero point of 0.", None),
    ("than 1 outputs", "it can't give the indices.", None),
    ("K exceeds the maximum", "it takes a k of at most 3,840.", None),
    ("has no runners that implement it", "it has no kernel for it here.", None),
]


def tidy(text: str) -> str:
    """Drop the error codes, C++ locations and driver noise around a message."""
    text = " ".join(text.split())
    for pattern in _CLUTTER:
        text = pattern.sub("", text)
    text = text.strip(" .")
    if text.count(")") > text.count("("):  # its opening bracket went with the error code
        text = text.removesuffix(")")
    return f"{text}."


def meaning(text: str) -> tuple[str, str | None]:
    """Return a plain explanation of one of TensorRT's messages, and advice if there is any."""
    for pattern, explanation, fix in _MEANINGS:
        if re.search(pattern, text):
            return explanation, fix
    return tidy(text), None


def is_unsupported(text: str) -> bool:
    """Return whether a parser's message is one of its ways of saying that it doesn't know an operator."""
    return bool(re.search(r"Plugin not found|not found in (the )?plugin registry|^(Assertion failed: )?false$", text))
