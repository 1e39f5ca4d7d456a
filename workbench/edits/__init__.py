"""Edits: plain data that `Graph.apply` and `Session.apply` carry out.

Where an edit takes a node, that is a name, a glob of names, or ``op:TYPE``, ``module:PATH`` or ``source:FILE:LINE``.
"""

from workbench.edits.apply_fix import ApplyFix
from workbench.edits.custom import Rewrite, Transform
from workbench.edits.edit import Edit
from workbench.edits.extract import Extract
from workbench.edits.inputs_outputs import (
    AddInput,
    AddOutput,
    DeclareTensor,
    RemoveInput,
    RemoveOutput,
    RenameTensor,
    SetDimension,
    SetInputType,
)
from workbench.edits.new_nodes import AddNode, InsertNode, ReplaceNode
from workbench.edits.nodes import ChangeOp, RemoveNode, RenameNode, RewireInput, SetAttribute
from workbench.edits.opsets import ConvertOpset, InlineFunctions
from workbench.edits.precision.convert import ConvertPrecision
from workbench.edits.processing.boxes import DecodeBoxes
from workbench.edits.processing.cutting import CutPostprocessing
from workbench.edits.processing.image import PrepareImage
from workbench.edits.processing.joining import Append, Prepend
from workbench.edits.processing.padding import PadOutputs
from workbench.edits.processing.scores import DecodeScores
from workbench.edits.quantization.quantize import Quantize
from workbench.edits.simplify.attention import SimplifyAttention
from workbench.edits.simplify.cleanup import FoldConstants, MergeDuplicates, RemoveDeadNodes, RepairShapes, Simplify
from workbench.edits.weights import AddWeight, ReshapeWeight, ScaleWeight, SetWeight, TransposeWeight

__all__ = [
    "AddInput",
    "AddNode",
    "AddOutput",
    "AddWeight",
    "Append",
    "ApplyFix",
    "ChangeOp",
    "ConvertOpset",
    "ConvertPrecision",
    "CutPostprocessing",
    "DeclareTensor",
    "DecodeBoxes",
    "DecodeScores",
    "Edit",
    "Extract",
    "FoldConstants",
    "InlineFunctions",
    "InsertNode",
    "MergeDuplicates",
    "PadOutputs",
    "PrepareImage",
    "Prepend",
    "Quantize",
    "RemoveDeadNodes",
    "RemoveInput",
    "RemoveNode",
    "RemoveOutput",
    "RenameNode",
    "RenameTensor",
    "RepairShapes",
    "ReplaceNode",
    "ReshapeWeight",
    "RewireInput",
    "Rewrite",
    "ScaleWeight",
    "SetAttribute",
    "SetDimension",
    "SetInputType",
    "SetWeight",
    "Simplify",
    "SimplifyAttention",
    "Transform",
    "TransposeWeight",
]
