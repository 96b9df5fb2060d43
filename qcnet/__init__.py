"""Quality control of nucleus segmentation in H&E whole-slide images."""

import lazy_loader

# The names in __init__.pyi load on first use, so that importing qcnet does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
