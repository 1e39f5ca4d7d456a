"""The private copy of a model that the edits of one step work on."""

from __future__ import annotations

import abc
from functools import cached_property

import onnx_ir as ir

from workbench.errors import EditError, listing, suggest
from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.graphs.naming import FreshNames
from workbench.graphs.operators import constant_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.queries import KINDS, select
from workbench.graphs.traversal import all_nodes, all_values, sort_nodes

Target = tuple[str, str]  # "node" or "tensor", and its name


class Change(abc.ABC):
    """Something that `Graph.apply` can do: one of the public edits, or a step of the library's own."""

    @abc.abstractmethod
    def _change(self, draft: Draft) -> None:
        """Change the draft, or raise EditError. The caller checks that the result is valid."""


class Draft:
    """A model under change. It may be invalid until the step ends.

    Attributes:
        findings: What the person should know about the step.
        targets: What the edits asked for by name.
        former_names: The first name of each input and output that was renamed.
        annotated: Whether files get the shapes of inner tensors.
        loose: Weights that lost a reader. Those with none left go when the step ends.
        shapes_are_fresh: The last edit inferred all annotations itself.
        shapes_were_fresh: They were true when the current edit began.
        has_choice: An edit could do less, if the step turns out invalid.
        shows_failure: The result is meant to fail when it runs.
        cautious: This is that second attempt.
    """

    def __init__(self, model: ir.Model, former_names: dict[str, str], *, annotated: bool, cautious: bool) -> None:
        self.model, self.former_names, self.annotated, self.cautious = model, former_names, annotated, cautious
        self.findings: list[Finding] = []
        self.targets: list[Target] = []
        self.loose: list[ir.Value | None] = []
        self.shapes_are_fresh = self.shapes_were_fresh = self.has_choice = self.shows_failure = False
        self._nodes: dict[str | None, ir.Node] = {}
        self._values: dict[str | None, ir.Value] = {}

    @cached_property
    def node_names(self) -> FreshNames:
        """The source of unused node names."""
        return FreshNames(node.name for node in all_nodes(self.model))

    @cached_property
    def tensor_names(self) -> FreshNames:
        """The source of unused tensor names."""
        return FreshNames(value.name for value in all_values(self.model))

    def apply(self, change: Change) -> None:
        """Make a change to this draft. One edit uses another in this way."""
        change._change(self)

    def start_over(self) -> None:
        """Forget all that is known about names, after foreign code has changed the model."""
        self._nodes, self._values = {}, {}
        for cached in ("node_names", "tensor_names"):
            vars(self).pop(cached, None)

    def node_named(self, name: str) -> ir.Node | None:
        """Give the node of exactly that name."""
        known = self._nodes.get(name)
        if known is None or known.name != name or known.graph is None:
            self._nodes = {node.name: node for node in all_nodes(self.model)}
        return self._nodes.get(name)

    def tensor_named(self, name: str) -> ir.Value | None:
        """Give the tensor of exactly that name."""
        known = self._values.get(name)
        if known is None or known.name != name or known.graph is None:
            self._values = {value.name: value for value in all_values(self.model)}
        return self._values.get(name)

    def nodes(self, query: str) -> list[ir.Node]:
        """Give the nodes that a name, a glob, or ``op:``, ``module:`` or ``source:`` means."""
        if node := self.node_named(query):
            self.targets.append(("node", query))
            return [node]
        if found := select(self.model, query, ("name",)):
            return found
        if kind := next((kind for kind in KINDS if select(self.model, query, (kind,))), None):
            raise EditError(f"No node is named {query!r}. Did you mean '{kind}:{query}'?", code="unknown-name")
        if query.partition(":")[0].strip().lower() in KINDS:
            raise EditError(f"No node fits {query!r}.", code="unknown-name")
        raise EditError(f"No node is named {query!r}. {suggest(query, filter(None, self._nodes))}", code="unknown-name")

    def node(self, query: str) -> ir.Node:
        """Give the one node that a query means."""
        first, *others = found = self.nodes(query)
        if others:
            raise EditError(
                f"{query!r} means {len(found)} nodes; name one of {listing(map(_name, found), 5)}.",
                code="ambiguous-choice",
            )
        return first

    def tensor(self, name: str) -> ir.Value:
        """Give the input, weight or result of that name."""
        if (value := self.tensor_named(name)) is not None:
            self.targets.append(("tensor", name))
            return value
        if (node := self.node_named(name)) and node.outputs:
            raise EditError(
                f"{name!r} is a node, not a tensor. Did you mean its result, {node.outputs[0].name!r}?",
                code="unknown-name",
            )
        raise EditError(
            f"No tensor is named {name!r}. {suggest(name, filter(None, self._values))}", code="unknown-name"
        )

    def claim(self, kind: str, name: str) -> str:
        """Take a name that the person chose for a ``node`` or a ``tensor``."""
        is_node = kind == "node"
        if not name.strip():
            raise EditError(f"A {kind} needs a name.", code="bad-edit-argument")
        if (self.node_named if is_node else self.tensor_named)(name) is not None:
            raise EditError(f"There is a {kind} named {name!r} already.", code="name-taken")
        (self.node_names if is_node else self.tensor_names).reserve(name)
        return name

    def remark(self, message: str, node: ir.Node | None = None, fix: str | None = None, *, code: Code) -> None:
        """Tell the person something."""
        self.findings.append(finding_at(node, "edit", message, fix, code=code))

    def drop_loose_weights(self) -> None:
        """Remove the weights that the edits left unused."""
        for value in dict.fromkeys(self.loose):
            if value is None or value.graph is None or value.is_graph_output() or value.uses():
                continue
            if constant_of(self.model, value) is None:
                continue
            graph = value.graph
            if producer := value.producer():
                graph.remove(producer)
                continue
            if value.is_graph_input():
                graph.inputs.remove(value)
            del graph.initializers[value.name or ""]
        self.loose.clear()

    def sort(self) -> None:
        """Put the nodes in order."""
        try:
            sort_nodes(self.model)
        except ValueError as error:
            raise EditError(
                "That would make a cycle: a node would depend on its own result.", code="graph-cycle"
            ) from error


def refusal(node: ir.Node | None, message: str, fix: str | None = None, *, code: Code) -> EditError:
    """Make the error for an edit that can't be made at a node."""
    return EditError(finding_at(node, "edit", message, fix, code=code))


def _name(node: ir.Node) -> str:
    return node.name or ""
