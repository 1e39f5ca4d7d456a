"""The names that each kind of save will write, for a widget to show beforehand.

The imports are inside the functions, because the widget's first screen needs none of them.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.graphs.graph import Graph
    from workbench.recipes.recipe import Recipe
    from workbench.session.session import Session


def graph_files(graph: Graph, path: Path) -> list[Path]:
    """List the files of `Graph.save`."""
    from workbench.graphs.graph import graph_outputs

    return [output.path for output in graph_outputs(graph, path)]


def script_files(recipe: Recipe, path: Path) -> list[Path]:
    """List the files of `Recipe.save_script`."""
    from workbench.recipes.scripts import Script

    return [output.path for output in Script.of(recipe.steps).outputs(path)]


def engine_files(path: Path) -> list[Path]:
    """List the files of `build`."""
    from workbench.engines.records import engine_outputs

    return [output.path for output in engine_outputs(path)]


def reproducer_files(folder: Path) -> list[Path]:
    """List the files of `Comparison.save_reproducer`."""
    from workbench.comparison.layers.reproducer import reproducer_outputs

    return [output.path for output in reproducer_outputs(folder)]


def work_files(session: Session, folder: Path) -> list[Path]:
    """List the files of `Session.save`."""
    from workbench.session.saved.folder import WorkFolder
    from workbench.session.saved.index import BATCHES, GRAPH, reloadable_source
    from workbench.session.session import state_of

    state = state_of(session)
    files = [output.path for output in WorkFolder(folder, state).outputs()]
    if not state.history.steps and reloadable_source(state) is None:  # saving exports such a model first
        files += [folder / GRAPH, folder / BATCHES]
    return files


def conversion_files(session: Session, folder: Path) -> list[Path]:
    """List the files of `Session.convert`."""
    from workbench.session.conversion import ConversionFiles, convert_outputs

    graph = session.graph if session.history else None
    return [output.path for output in convert_outputs(ConversionFiles.of(folder), None, graph)]


def kit_files(folder: Path) -> list[Path]:
    """List the files of `bundle`."""
    from workbench.kits.bundle import kit_outputs

    return [output.path for output in kit_outputs(folder)]
