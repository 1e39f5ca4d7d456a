"""How results show in a notebook. Whatever passes through here is escaped."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import jinja2

_ROWS_SHOWN = 25
_CARD = """\
<div class="wb-card"><p><strong>{{ title }}</strong></p>
{% for line in lines %}<p>{{ line }}</p>{% endfor %}
{% if rows %}<table><tr>{% for column in columns %}<th style="text-align:left">{{ column }}</th>{% endfor %}</tr>
{% for row in rows[:shown] %}<tr>{% for cell in row %}
<td style="text-align:left">{{ "" if cell is none else cell }}</td>{% endfor %}</tr>
{% endfor %}</table>{% endif %}
{% if rows|length > shown %}<p>and {{ rows|length - shown }} more</p>{% endif %}</div>"""
_TREE = """\
<div class="wb-card wb-tree">{% for branch in [root] recursive %}
{% set row %}<strong>{{ branch.title }}</strong> {{ branch.text }} <em>{{ branch.note }}</em>{% endset %}
{% if branch.children %}<details{{ " open" if loop.depth < 3 }}>
<summary style="display:list-item;cursor:pointer">{{ row }}</summary>
<div style="margin-left:1.4em">{{ loop(branch.children) }}</div></details>
{% else %}<div style="margin-left:1em">{{ row }}</div>{% endif %}
{% endfor %}{% if remark %}<p>{{ remark }}</p>{% endif %}</div>"""


class Branch(NamedTuple):
    """One row of a tree, with the rows below it."""

    title: str
    text: str
    note: str
    children: list[Branch]


@functools.cache
def _template(source: str) -> jinja2.Template:
    import jinja2

    return jinja2.Environment(autoescape=True).from_string(source)


def card(
    title: str, lines: Iterable[object] = (), columns: Sequence[str] = (), rows: Iterable[Sequence[object]] = ()
) -> str:
    """Render a title, some sentences and the start of a table as HTML."""
    return _template(_CARD).render(title=title, lines=lines, columns=columns, rows=list(rows), shown=_ROWS_SHOWN)


def tree_card(root: Branch, remark: str = "") -> str:
    """Render a tree as HTML that folds with no script, and so with no kernel."""
    return _template(_TREE).render(root=root, remark=remark)


def text_tree(root: Branch, indent: str = "") -> str:
    """Write a tree as plain text."""
    row = "  ".join(filter(None, [root.title, root.text, f"[{root.note}]" if root.note else ""]))
    return "\n".join([indent + row, *(text_tree(child, indent + "  ") for child in root.children)])


def text_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Write a title and the start of a table as plain text."""
    cells = [columns, *(["" if cell is None else str(cell) for cell in row] for row in rows[:_ROWS_SHOWN])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if title:
        lines.insert(0, title)
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"and {len(rows) - _ROWS_SHOWN:,} more")
    return "\n".join(lines)


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in ``1 node`` and ``2,000 nodes``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rounded(number: int, noun: str) -> str:
    """Write a large number with three digits and its noun, as in ``11.7 M parameters``."""
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= scale * 0.9995 and number >= 10_000:
            return f"{number / scale:.3g} {prefix} {noun}s"
    return count(number, noun)


def model_summary(model: Any) -> str:
    """Write a PyTorch `Model`'s name and its number of parameters. It is here so that callers need not import torch."""
    return f"{model.name}: {count(sum(weight.numel() for weight in model.module.parameters()), 'parameter')}"


def file_size(size: int) -> str:
    """Write a number of bytes for people."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return count(size, "byte")


def format_ms(number: float) -> str:
    """Write milliseconds with three digits, or as a whole number from 100 up."""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
