import re
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_examples_run(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            assert anchor.replace("-", " ") in [
                line.lstrip("# ").lower() for line in target.read_text("utf-8").splitlines()
            ]
    names = {}
    for number, example in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)):
        if "wb.build" in example and wb.why_no_tensorrt():
            pytest.skip(wb.why_no_tensorrt())
        script = Path(f"example_{number}.py").absolute()  # a model's source can be read, as in a notebook
        script.write_text(example, "utf-8")
        exec(compile(example, script, "exec"), names)


def test_troubleshooting_quotes_real_messages():
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("workbench/**/*.py"))
    table = (ROOT / "docs/troubleshooting.md").read_text("utf-8").partition("| In the notebook")[0]
    messages = re.findall(r"^\| `(.*?)` \|", table, re.M)
    assert messages
    assert [message for message in messages if message not in source] == []


def test_every_fix_is_listed():
    text = (ROOT / "docs/fixes.md").read_text("utf-8")
    assert [name for name in wb.edits.ApplyFix.choices() if f"`{name}`" not in text] == []
