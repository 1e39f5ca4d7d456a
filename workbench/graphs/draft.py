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
from workbench.inputs.batches import Batch

Target = tuple[str, str]  # "node" or "tensor", and its name


class Change(abc.ABC):
    """Something that `Graph.apply` can do: one of the public edits, or a step of the library's own."""

    @abc.abstractmethod
    def _change(self, draft: Draft) -> None:
        """Change the draft, or raise EditError. The caller checks that the result is valid."""


class Draft:
    """A copy of a model that edits change in place. It may be invalid until the step ends.

    Attributes:
        model: The copy.
        findings: What the user should know about the step.
        targets: The nodes and tensors that the edits asked for by name.
        made_for: The node that each new node was made for, both by name.
        former_names: The original name of each input and output that was renamed.
        batches: The inputs to check the graph on, under those original names.
        parts: The models that this step has joined to the graph, by their keys.
        annotated: Whether saved files get the shapes of inner tensors.
        loose: Weights that lost a reader. Those with no reader left are removed when the step ends.
        shapes_are_fresh: The last edit inferred all shape annotations itself.
        shapes_were_fresh: The annotations were up to date when the current edit began.
        has_choice: An edit could do less, so the step is tried again if its result is invalid.
        cautious: This is that second attempt.
        shows_failure: The result is meant to fail when it runs, because it reproduces a failure.
    """

    def __init__(self, model: ir.Model, former_names: dict[str, str], *, annotated: bool, cautious: bool) -> None:
        self.model = model
        self.former_names = former_names
        self.annotated = annotated
        self.cautious = cautious
        self.batches: tuple[Batch, ...] = ()
        self.parts: dict[str, object] = {}
        self.findings: list[Finding] = []
        self.targets: list[Target] = []
        self.made_for: dict[str, str] = {}
        self.loose: list[ir.Value | None] = []
        self.shapes_are_fresh = False
        self.shapes_were_fresh = False
        self.has_choice = False
        self.shows_failure = False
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
        """Drop the cached names. Call this after code that doesn't use the draft has changed the model."""
        self._nodes, self._values = {}, {}
        for cached in ("node_names", "tensor_names"):
            vars(self).pop(cached, None)

    def node_named(self, name: str) -> ir.Node | None:
        """Return the node of exactly that name."""
        known = self._nodes.get(name)
        if known is None or known.name != name or known.graph is None:
            self._nodes = {node.name: node for node in all_nodes(self.model)}
        return self._nodes.get(name)

    def tensor_named(self, name: str) -> ir.Value | None:
        """Return the tensor of exactly that name."""
        known = self._values.get(name)
        if known is None or known.name != name or known.graph is None:
            self._values = {value.name: value for value in all_values(self.model)}
        return self._values.get(name)

    def nodes(self, query: str) -> list[ir.Node]:
        """Return the nodes that match a name, a glob, or an ``op:``, ``module:`` or ``source:`` query."""
        node = self.node_named(query)
        if node is not None:
            self.targets.append(("node", query))
            return [node]
        found = select(self.model, query, ("name",))
        if found:
            return found
        matching_kind = next((kind for kind in KINDS if select(self.model, query, (kind,))), None)
        if matching_kind:
            message = f"No node is named {query!r}. Did you mean '{matching_kind}:{query}'?"
            raise EditError(message, code="unknown-name")
        if query.partition(":")[0].strip().lower() in KINDS:
            raise EditError(f"No node fits {query!r}.", code="unknown-name")
        raise EditError(f"No node is named {query!r}. {suggest(query, filter(None, self._nodes))}", code="unknown-name")

    def node(self, query: str) -> ir.Node:
        """Return the node that matches a query, or raise EditError if there isn't exactly one."""
        found = self.nodes(query)
        if len(found) > 1:
            names = listing((node.name or "" for node in found), 5)
            raise EditError(f"{query!r} means {len(found)} nodes; name one of {names}.", code="ambiguous-choice")
        return found[0]

    def tensor(self, name: str) -> ir.Value:
        """Return the input, weight or node output of that name, or raise EditError."""
        value = self.tensor_named(name)
        if value is not None:
            self.targets.append(("tensor", name))
            return value
        node = self.node_named(name)
        if node is not None and node.outputs:
            message = f"{name!r} is a node, not a tensor. Did you mean its output, {node.outputs[0].name!r}?"
            raise EditError(message, code="unknown-name")
        raise EditError(
            f"No tensor is named {name!r}. {suggest(name, filter(None, self._values))}", code="unknown-name"
        )

    def claim(self, kind: str, name: str) -> str:
        """Reserve a name that the user chose for a ``node`` or a ``tensor``, or raise EditError if it is in use."""
        if not name.strip():
            raise EditError(f"A {kind} needs a name.", code="bad-edit-argument")
        owner = self.node_named(name) if kind == "node" else self.tensor_named(name)
        if owner is not None:
            raise EditError(f"There is a {kind} named {name!r} already.", code="name-taken")
        names = self.node_names if kind == "node" else self.tensor_names
        names.reserve(name)
        return name

    def remark(self, message: str, node: ir.Node | None = None, fix: str | None = None, *, code: Code) -> None:
        """Add a finding to the graph that this step makes."""
        self.findings.append(finding_at(node, "edit", message, fix, code=code))

    def drop_loose_weights(self) -> None:
        """Remove the weights that the edits left unused."""
        for value in dict.fromkeys(self.loose):
            if value is None or value.graph is None or value.is_graph_output() or value.uses():
                continue
            if constant_of(self.model, value) is None:
                continue
            graph = value.graph
            producer = value.producer()
            if producer is not None:
                graph.remove(producer)
                continue
            if value.is_graph_input():
                graph.inputs.remove(value)
            del graph.initializers[value.name or ""]
        self.loose.clear()

    def sort(self) -> None:
        """Sort the nodes topologically, or raise EditError if there is a cycle."""
        try:
            sort_nodes(self.model)
        except ValueError as error:
            message = "That would make a cycle: a node would depend on its own output."
            raise EditError(message, code="graph-cycle") from error


def refusal(node: ir.Node | None, message: str, fix: str | None = None, *, code: Code) -> EditError:
    """Make the error for an edit that can't be made at a node."""
    return EditError(finding_at(node, "edit", message, fix, code=code))
