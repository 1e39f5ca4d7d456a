# The public names. lazy_loader reads this file too, and imports each name on first use.
from .ort.onnx_runtime import OnnxRuntime as OnnxRuntime
from .ort.simulated import Simulated as Simulated
from .runner import Runner as Runner
from .saved import Saved as Saved
from .tensorrt import TensorRT as TensorRT
from .torch.eager import PyTorch as PyTorch
