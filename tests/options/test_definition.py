import dataclasses
import inspect
import json

import pytest
import typer
from typer.testing import CliRunner

import workbench as wb
from workbench.cli import flags
from workbench.options.build import BuildOptions
from workbench.options.definition import option, options_of, takes_keywords
from workbench.options.export import ExportOptions
from workbench.options.load import LoadOptions
from workbench_widgets.option_form import OptionForm


@dataclasses.dataclass(frozen=True, kw_only=True)
class Extended(ExportOptions):
    passes: int = option(2, "How many passes to make.", number=int)
    fold_weights: bool = option(True, "Don't fold.", doc="Fold the weights.")


def test_a_new_option_reaches_the_signature_and_the_docstring():
    @takes_keywords(Extended)
    def export(model, options):
        """Export.

        Args:
            model: The model.
            options: See `Extended`.
        """
        return model, options.passes, options.opset

    assert export(model="net", passes=0) == ("net", 0, None)
    assert inspect.signature(export).parameters["passes"].default == 2
    assert "    fold_weights: Fold the weights." in export.__doc__.splitlines()
    with pytest.raises(TypeError, match="pases"):
        export("net", pases=0)


def test_a_new_option_becomes_a_flag():
    @flags.with_flags(Extended)
    def command(context: typer.Context):
        print(json.dumps(flags.given(context, Extended)))

    app = typer.Typer()
    app.command()(command)
    assert json.loads(CliRunner().invoke(app, "--passes 0 --no-fold-weights").stdout) == {
        "passes": 0,
        "fold_weights": False,
    }
    assert json.loads(CliRunner().invoke(app, "").stdout) == {}


def test_a_new_option_becomes_a_field():
    form = OptionForm("Options", Extended)
    assert form.given == {}
    form.fields["passes"].value, form.fields["fold_weights"].label = " 0 ", "off"
    assert form.given == {"passes": 0, "fold_weights": False}
    assert form.fields["fold_weights"].description == "Fold weights"


@pytest.mark.parametrize(
    ("function", "options"), [(wb.load, LoadOptions), (wb.export, ExportOptions), (wb.build, BuildOptions)]
)
def test_help_describes_each_option(function, options):
    assert [name for name in options_of(options) if f"\n    {name}: " not in function.__doc__] == []
    assert "options" not in inspect.signature(function).parameters


def test_a_recipe_takes_exactly_the_export_options():
    every = {name: item.default for name, item in options_of(ExportOptions).items()}
    assert wb.Recipe.open(wb.Recipe((), every).save("all.json")).export.keys() == every.keys()
    with pytest.raises(wb.LoadError, match="no export option 'trust'"):
        wb.Recipe.open(wb.Recipe((), {"trust": True}).save("more.json"))
