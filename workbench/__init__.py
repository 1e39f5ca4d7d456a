"""Take a PyTorch model to a TensorRT engine, with every step checked.

The names in ``__all__`` are the public interface. Each is imported on first use, so this import is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
