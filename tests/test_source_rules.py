"""Rules of docs/architecture.md that ruff, mypy and import-linter can't check."""

import ast
from collections import Counter
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(__file__).parents[1]
FILES = sorted(file.relative_to(ROOT) for folder in ("workbench", "widgets") for file in (ROOT / folder).rglob("*.py"))
TEXTS = {file: (ROOT / file).read_text("utf-8") for file in FILES}
TREES = {file: ast.parse(text) for file, text in TEXTS.items()}
ERRORS = {name for name in wb.__all__ if name.endswith("Error")} | {"UnsupportedError", "ProviderError"}


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def is_text(node):
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def lacks_a_code(node):
    if not isinstance(node, ast.Call) or any(keyword.arg in ("code", None) for keyword in node.keywords):
        return False
    if name_of(node.func) in ERRORS:
        return any(is_text(argument) or name_of(argument) in ("message", "reason") for argument in node.args)
    return name_of(node.func) in ("Finding", "Blocker")


def reads_a_message(node):
    """A message may be passed on, or compared with another finding's, but not searched or compared with text."""
    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
        is_search = any(isinstance(operator, ast.In | ast.NotIn) for operator in node.ops)
        messages = [name_of(side) == "message" and isinstance(side, ast.Attribute) for side in sides]
        return any(messages) and (is_search or not all(messages))
    if isinstance(node, ast.Call) and name_of(node.func) in ("startswith", "endswith", "search", "match", "fullmatch"):
        parts = [getattr(node.func, "value", None), *node.args]
        return any(isinstance(part, ast.Attribute) and part.attr == "message" for part in parts)
    return False


def swallows_an_error(node):
    if isinstance(node, ast.Call):
        return name_of(node.func) == "suppress"
    if not isinstance(node, ast.ExceptHandler):
        return False
    inside = [part for statement in node.body for part in ast.walk(statement)]
    is_raised = any(isinstance(part, ast.Raise) for part in inside)
    names = {part.id for part in inside if isinstance(part, ast.Name)}
    return not is_raised and names.isdisjoint({node.name, "log_ignored", "logger"})


def hides_an_if(node):
    if isinstance(node, ast.For | ast.comprehension):
        return isinstance(node.iter, ast.IfExp)
    if isinstance(node, ast.YieldFrom):
        return isinstance(node.value, ast.IfExp)
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    is_repeated = is_text(node.left) or isinstance(node.left, ast.List | ast.Tuple)
    is_boolean = isinstance(node.right, ast.Compare | ast.BoolOp) or ast.unparse(node.right).startswith(
        ("bool(", "not ", "any(", "all(", "is", "has_")
    )
    return is_repeated and (is_boolean or (is_text(node.left) and not isinstance(node.right, ast.Constant)))


def reads_anothers_private_member(node):
    is_private = isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("_")
    return is_private and ast.unparse(node.value) not in ("self", "cls", "super()")


def places(rule):
    return [
        f"{file}:{getattr(node, 'iter', node).lineno}"
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if rule(node)
    ]


@pytest.mark.parametrize("rule", [lacks_a_code, reads_a_message, swallows_an_error, hides_an_if])
def test_the_source_keeps_the_rule(rule):
    assert places(rule) == []


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        (lacks_a_code, "raise LoadError(f'No {file}.')"),
        (lacks_a_code, "Finding('load', text)"),
        (reads_a_message, "'refuses' in finding.message"),
        (reads_a_message, "finding.message == PINNED"),
        (reads_a_message, "finding.message.startswith(LEAD)"),
        (swallows_an_error, "with contextlib.suppress(OSError): pass"),
        (swallows_an_error, "try: pass\nexcept OSError as error: result = None"),
        (hides_an_if, "text + ' and more' * bool(more)"),
        (hides_an_if, "[flag] * (level != 3)"),
        (hides_an_if, "for item in items if wanted else (): pass"),
        (reads_anothers_private_member, "graph._frozen"),
    ],
)
def test_a_rule_catches_what_it_is_for(rule, code):
    assert any(map(rule, ast.walk(ast.parse(code))))


def test_a_private_member_is_used_only_in_the_file_that_defines_it():
    members = {
        file: {
            name
            for node in ast.walk(tree)
            for name in (
                getattr(node, "name", None),
                name_of(node) if isinstance(getattr(node, "ctx", None), ast.Store) else None,
            )
            if name
        }
        for file, tree in TREES.items()
    }
    ours = set().union(*members.values())
    strays = [
        f"{file}:{node.lineno} {node.attr}"
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if reads_anothers_private_member(node) and node.attr in ours and node.attr not in members[file]
        if file.name != "torch_private.py"  # those members are torch's
    ]
    assert strays == []
    lines = sum(text.count("\n") for text in TEXTS.values())
    assert len(places(reads_anothers_private_member)) <= 5 * lines / 1000


def test_no_folder_has_more_than_16_files():
    sizes = Counter(file.parent for file in FILES if not file.name.startswith("__"))
    assert {folder: size for folder, size in sizes.items() if size > 16} == {}
