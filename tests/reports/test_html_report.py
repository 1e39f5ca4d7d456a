import re

import workbench as wb
from support.graphs import open_text

MARKUP = "<script>alert(1)</script>"


def test_the_report_covers_the_whole_workflow_and_stands_alone():
    graph = open_text(f'(float[4] x) => (float[4] "{MARKUP}") {{ [bend] a = Tanh(x) "{MARKUP}" = Neg(a) }}')
    session = wb.Session(graph)
    session.apply(wb.edits.RenameNode("bend", f"{MARKUP}$x^$"))
    session.apply(wb.edits.ChangeOp(f"{MARKUP}$x^$", "Sin"))
    page = session.save_report("report.html", comparison=session.compare(layers=True)).read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert {address[:14] for address in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/png"}
    for part in (
        "First divergence",
        "<td>match</td>",
        "<td>mismatch</td>",
        "onnxruntime",
        "Error against depth",
        "ChangeOp",
    ):
        assert part in page
