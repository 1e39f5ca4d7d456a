"""What went wrong or deserves a look, and the line of the person's code that it leads to."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.source_lines import SourceLine


@dataclass(frozen=True)
class Finding:
    """One problem or remark.

    Attributes:
        stage: The step that met it: ``load``, ``trace``, ``export``, ``graph``, ``run``, ``edit``,
            ``precision``, ``build`` or ``compare``.
        message: What happened, in a sentence.
        node: The name of the node concerned, if one is.
        module: The path of the PyTorch module concerned, if one is.
        source: The line of the model's code that it leads to, if known.
        fix: What to try next.
        details: The long log or traceback behind it.
        op_type: The node's operator.
    """

    stage: str
    message: str
    node: str | None = None
    module: str | None = None
    source: SourceLine | None = None
    fix: str | None = None
    details: str = ""
    op_type: str | None = None

    def __str__(self) -> str:
        lines = [self.message]
        if self.node:
            lines.append(f"  node {self.node}" + (f" in module {self.module}" if self.module else ""))
        if self.source:
            lines.append(f"  {self.source}  {self.source.text}".rstrip())
        if self.fix:
            lines.append(f"  {self.fix}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Finding ({self.stage}): {self}>"
