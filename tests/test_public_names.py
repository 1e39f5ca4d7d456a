"""What was released keeps working. Names and optional arguments may be added, and no line of the samples changes."""

import dataclasses
import hashlib
import re
import tomllib
import typing
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

import workbench as wb
import workbench_widgets
from support.cli import commands
from support.compatibility import broken_member, broken_name, broken_usage, usage
from support.graphs import needs_tensorrt, open_text

ROOT = Path(__file__).parents[1]
NAMES, MEMBERS, COMMANDS = (
    (ROOT / "tests/samples" / name).read_text("utf-8")
    for name in ("public-names.txt", "public-members.toml", "public-commands.toml")
)
MODULES = {"wb": wb, "workbench_widgets": workbench_widgets}


def test_the_list_of_names_is_that_of_the_release():
    assert hashlib.sha256(NAMES.encode()).hexdigest().startswith("3fb941c11d54e880")


def test_released_names_and_signatures_keep_working():
    assert [f"{line}: {why}" for line in NAMES.splitlines() for why in broken_name(MODULES, line)] == []


@pytest.fixture
def scope(classifier, classifier_graph, chain):
    """What the expressions of public-members.toml may use."""
    return MODULES | {
        "model": classifier,
        "exported": classifier_graph,
        "graph": chain,
        "edited": chain.apply(wb.edits.ChangeOp("clip", "Abs")),
        "blocked": open_text("(float[2, 6, 1] x) => (float[2, 6, 2] y) { y = DFT(x) }"),
        "edited_session": edited_session,
        "item_returned_by": lambda function: typing.get_args(typing.get_type_hints(function)["return"])[0],
    }


def edited_session(graph):
    session = wb.Session(graph)
    session.apply(wb.edits.RemoveNode("clip"))
    return session


@pytest.mark.parametrize(
    ("way", "released"),
    [
        pytest.param(way, released, id=way, marks=[needs_tensorrt] if released.get("needs_tensorrt") else [])
        for way, released in tomllib.loads(MEMBERS).items()
    ],
)
def test_what_the_library_hands_out_keeps_its_members(way, released, scope):
    owner = eval(way, scope)
    assert [f"{entry}: {why}" for entry in released["members"] for why in broken_member(owner, entry)] == []
    if released.get("unpacks"):
        assert list(owner._fields) == released["members"]


def test_released_commands_and_flags_keep_working():
    released, present = tomllib.loads(COMMANDS), commands()
    assert released.keys() <= present.keys()
    assert [f"{name}: {why}" for name in released for why in broken_usage(released[name], usage(present[name]))] == []


def complaints(line, **names):
    return list(broken_name({"wb": SimpleNamespace(**names)}, line))


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda a, *, c=2: 0, "b is no keyword any more"),
        (lambda a, b=1: 0, "c is no keyword any more"),
        (lambda a, b=1, **others: 0, "c is no keyword any more"),
        (lambda first, b=1, *, c=2: 0, "a is no keyword any more"),
        (lambda a, /, b=1, *, c=2: 0, "a is no keyword any more"),
        (lambda b=1, a=0, *, c=2: 0, "a is no longer at position 0"),
        (lambda a, new=0, b=1, *, c=2: 0, "b is no longer at position 1"),
        (lambda a, *, b=1, c=2: 0, "b is no longer at position 1"),
        (lambda a, b=1, *, c=2, new: 0, "new is new and required"),
        (lambda a, b=1, *, c=3: 0, "c has lost its default 2"),
        (lambda a, b=True, *, c=2: 0, "b has lost its default 1"),
        (lambda a, b, *, c=2: 0, "b has lost its default 1"),
        (3, "can't be called"),
    ],
)
def test_the_check_catches_a_changed_signature(function, complaint):
    assert complaint in complaints("wb.f(a, b=1, *, c=2)", f=function)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b=1, *, c=2: 0,
        lambda a, b=1, new=0, *, newer=0, c=2: 0,
        lambda a=0, b=1, c=2: 0,
        lambda a, b=1, *more, c=2, **others: 0,
    ],
)
def test_the_check_allows_additions(function):
    assert complaints("wb.f(a, b=1, *, c=2)", f=function, new=0) == []


def test_the_check_follows_starred_arguments():
    assert complaints("wb.f(*edits, **options)", f=lambda *steps, new=0, **others: 0) == []
    assert complaints("wb.f(*edits, **options)", f=lambda *edits: 0) == ["**options is gone"]
    assert complaints("wb.f(*edits)", f=lambda new=0, *edits: 0) == ["* is no longer at position 0"]


def test_the_check_catches_a_removed_name(monkeypatch):
    @dataclasses.dataclass
    class Result:
        field: int
        options: list = dataclasses.field(default_factory=list)

        def size(self):
            return 0

    assert complaints("wb.Result.field", Result=Result) == []
    assert complaints("wb.Result.other", Result=Result) == complaints("wb.Result.field") == ["is gone"]
    assert complaints("wb.Result.size", Result=Result) == ["has become a method"]
    assert complaints("wb.Result(field, options=<factory>)", Result=Result) == ["options has lost its default {}"]
    monkeypatch.setattr(wb, "__all__", [])
    assert list(broken_name(MODULES, "wb.why_no_tensorrt()")) == ["is not in __all__"]


def usage_of(function):
    application = typer.Typer()
    for name in ("one", "two"):  # a lone command would become the program itself
        application.command(name)(function)
    return usage(commands(application)["one"])


def test_the_check_catches_a_changed_command():
    def released(source: str, runs: int = 3, tags: list[str] | None = None, fast: bool = False, size: int = 1): ...

    def extended(file: str, size: int = 1, runs: int = 3, tags: list[str] | None = None, fast: bool = False, new=0): ...

    def broken(source: str, target: str, runs: int = 4, tags: str | None = None, size: bool = False): ...

    assert list(broken_usage(usage_of(released), usage_of(extended))) == []
    assert list(broken_usage(usage_of(released), usage_of(broken))) == [
        "--runs has another default",
        "--tags no longer repeats",
        "--fast is gone",
        "--no-fast is gone",
        "--size no longer takes a value",
        "argument 2 has become required",
    ]


def test_the_manual_has_each_name():
    reference, editing = ((ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("reference", "editing"))
    manual = {wb: reference, wb.edits: reference + editing, wb.runners: reference, workbench_widgets: reference}
    for module, text in manual.items():
        assert [name for name in module.__all__ if not re.search(rf"`{name}\b", text)] == []
