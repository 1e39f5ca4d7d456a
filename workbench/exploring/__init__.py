"""What a view of a graph shows: its folded picture, its colours, its code and its values.

The widgets use the names of the stub. Each is imported on first use, since their first screen needs none.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
