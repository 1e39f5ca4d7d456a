"""Released names and signatures are kept for good. To add one, run this file as a script, and commit its sample."""

import dataclasses
import inspect
from pathlib import Path

import workbench as wb
import workbench_widgets

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests/samples/public-names.txt"
MODULES = {"wb": wb, "wb.edits": wb.edits, "wb.runners": wb.runners, "workbench_widgets": workbench_widgets}
# Classes that people get back from a call, and never make.
RETURNED = {"Comparison", "Diagnosis", "Engine", "FolderBuild", "Graph", "GraphDiff", "MixedPrecision", "Model"}
RETURNED |= {"Node", "Recipe", "Repair", "Tensor", "Trace"}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [item.replace(annotation=item.empty) for item in parameters if item.name != "self"]
    return str(inspect.Signature(bare))


def members(cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    own = [name for base in cls.__mro__ if base.__module__.startswith("workbench") for name in vars(base)]
    for name in sorted({name for name in (*fields, *own) if not name.startswith("_")}):
        member = getattr(cls, name, None)
        yield name + (signature(member) if inspect.isroutine(member) and hasattr(member, "__name__") else "")


def surface():
    for prefix, module in MODULES.items():
        for name in sorted(module.__all__):
            item = getattr(module, name)
            is_called = callable(item) and name not in RETURNED
            yield f"{prefix}.{name}" + (signature(item) if is_called else "")
            if inspect.isclass(item):
                yield from (f"{prefix}.{name}.{member}" for member in members(item))


def test_the_public_names_and_signatures_are_the_pinned_ones():
    assert list(surface()) == PINNED.read_text("utf-8").splitlines()


def test_the_manual_has_each_name():
    reference, editing = ((ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("reference", "editing"))
    for module in MODULES.values():
        text = reference + editing * (module is wb.edits)
        assert [name for name in module.__all__ if f"`{name}" not in text] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", "utf-8")
