from workbench.cli.lab import copy_notebooks


def test_the_persons_edits_are_never_overwritten(tmp_path):
    first = copy_notebooks(tmp_path / "mine")[0]
    assert "Workbench()" in first.read_text()
    first.write_text("my own work")
    assert copy_notebooks(tmp_path / "mine")[0].read_text() == "my own work"
