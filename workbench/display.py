"""How results show in a notebook. Whatever passes through here is escaped."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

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


@functools.cache
def _template() -> jinja2.Template:
    import jinja2

    return jinja2.Environment(autoescape=True).from_string(_CARD)


def card(
    title: str, lines: Iterable[object] = (), columns: Sequence[str] = (), rows: Iterable[Sequence[object]] = ()
) -> str:
    """Render a title, some sentences and the start of a table as HTML."""
    return _template().render(title=title, lines=lines, columns=columns, rows=list(rows), shown=_ROWS_SHOWN)


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in ``1 node`` and ``2,000 nodes``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def file_size(size: int) -> str:
    """Write a number of bytes for people."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return count(size, "byte")
