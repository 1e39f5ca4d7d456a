"""A STAND-IN for classic TensorRT. Its "engine" is the ONNX file, which ONNX Runtime runs in the stub's memory."""

import ctypes
import enum
import json
import os
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

__version__ = "10.0.stand-in"

TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")
ProfilingVerbosity = enum.Enum("ProfilingVerbosity", "DETAILED")
BuilderFlag = enum.Enum("BuilderFlag", "TF32")
HardwareCompatibilityLevel = enum.Enum("HardwareCompatibilityLevel", "NONE AMPERE_PLUS")
LayerInformationFormat = enum.Enum("LayerInformationFormat", "JSON")
IProgressMonitor = IProfiler = IOutputAllocator = object


class ILogger:
    Severity = enum.IntEnum("Severity", "ERROR WARNING INFO")


class Logger(ILogger):
    WARNING = ILogger.Severity.WARNING

    def __init__(self, _):
        pass

    def log(self, severity, message):
        print(message, file=sys.stderr)


def init_libnvinfer_plugins(logger, namespace):
    pass


def nptype(dtype):
    return onnx.helper.tensor_dtype_to_np_dtype(dtype)


def _tensor(model, value):
    sizes = [size.dim_value if size.HasField("dim_value") else -1 for size in value.type.tensor_type.shape.dim]
    holds_sizes = any(node.op_type == "Expand" and node.input[1] == value.name for node in model.graph.node)
    dtype = SimpleNamespace(name=onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type))
    return SimpleNamespace(name=value.name, shape=sizes, dtype=dtype, is_shape_tensor=holds_sizes)


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, path):
        model = onnx.load(path)
        inputs, outputs = (
            [_tensor(model, value) for value in side] for side in (model.graph.input, model.graph.output)
        )
        vars(self._network).update(model=model, num_inputs=len(inputs), num_outputs=len(outputs), num_layers=0)
        vars(self._network).update(get_input=inputs.__getitem__, get_output=outputs.__getitem__, get_layer=None)
        return True

    def get_layer_output_tensor(self, node, index):
        return None


class IOptimizationProfile(dict):
    def set_shape(self, name, *shapes):
        self[name] = shapes

    set_shape_input = set_shape


class IBuilderConfig(list):
    add_optimization_profile = list.append
    hardware_compatibility_level = HardwareCompatibilityLevel.NONE

    def clear_flag(self, flag):
        pass


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        return SimpleNamespace()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        if "STAND_IN_ERRORS" in os.environ:
            for line in os.environ["STAND_IN_ERRORS"].split("\n"):
                self._logger.log(ILogger.Severity.ERROR, line)
            return None
        self._logger.log(ILogger.Severity.INFO, "Total Weights Memory: 16")
        level = config.hardware_compatibility_level.name.encode()
        return b"ftrt" + pickle.dumps((network.model, list(map(dict, config)), level))


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, plan):
        model, profiles, _ = pickle.loads(plan[4:])
        return ICudaEngine(model, profiles, self._logger)


class ICudaEngine:
    def __init__(self, model, profiles, logger):
        self._model, self._profiles, self._logger = model, profiles, logger
        self._values = {value.name: value for value in (*model.graph.input, *model.graph.output)}
        self.num_io_tensors = len(self._values)

    def get_tensor_name(self, index):
        return list(self._values)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if self._values[name] in self._model.graph.input else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self._values[name].type.tensor_type.elem_type

    def get_tensor_location(self, name):
        is_on_host = _tensor(self._model, self._values[name]).is_shape_tensor
        return TensorLocation.HOST if is_on_host else TensorLocation.DEVICE

    def create_execution_context(self):
        return IExecutionContext(self)

    def create_engine_inspector(self):
        tensors = [{"Format/Datatype": "Row major linear FP32"}]
        common = {"LayerType": "kgen", "Inputs": tensors, "Outputs": tensors}
        nodes = self._model.graph.node
        layers = [{"Name": f"{node.name}_0", "Metadata": f"[ONNX Layer: {node.name}]", **common} for node in nodes]
        return SimpleNamespace(get_engine_information=lambda _: json.dumps({"Layers": layers}))


class IExecutionContext:
    active_optimization_profile, profiler = 0, None

    def __init__(self, engine):
        self._engine, self._shapes, self._addresses, self._allocators = engine, {}, {}, {}
        self._session = onnxruntime.InferenceSession(engine._model.SerializeToString())

    def set_optimization_profile_async(self, index, stream):
        self.active_optimization_profile = index
        return True

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator

    def get_tensor_shape(self, name):
        depends_on_data = any(node.op_type == "NonZero" for node in self._engine._model.graph.node)
        return (1, -1) if depends_on_data else self._session.run([name], self._inputs())[0].shape

    def execute_async_v3(self, stream):
        inputs = self._inputs()
        for name, (low, _, high) in (self._engine._profiles or [{}])[self.active_optimization_profile].items():
            is_on_host = self._engine.get_tensor_location(name) == TensorLocation.HOST
            sizes = inputs[name] if is_on_host else np.array(inputs[name].shape)
            if (sizes < low).any() or (sizes > high).any() or str(sizes[0]) == os.environ.get("STAND_IN_FAILING_SIZE"):
                self._engine._logger.log(ILogger.Severity.ERROR, f"{name} is not taken")
                return False
        for output, array in zip(self._session.get_outputs(), self._session.run(None, inputs), strict=True):
            address = self._addresses.get(output.name)
            if allocator := self._allocators.get(output.name):
                address = allocator.reallocate_output_async(output.name, 0, array.nbytes, 256, stream)
                allocator.notify_shape(output.name, array.shape)
            array = np.asarray(array * int(os.environ.get("STAND_IN_FACTOR", 1)), array.dtype)
            ctypes.memmove(address, array.ctypes.data, array.nbytes)
        if self.profiler:
            for number, node in enumerate(self._engine._model.graph.node, 1):
                self.profiler.report_layer_time(f"{node.name}_0", number)
        return True

    def _inputs(self):
        arrays = {
            name: np.empty(shape, nptype(self._engine.get_tensor_dtype(name))) for name, shape in self._shapes.items()
        }
        for name, array in arrays.items():
            ctypes.memmove(array.ctypes.data, self._addresses[name], array.nbytes)
        return arrays
