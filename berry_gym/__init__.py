"""Grid worlds whose causal rules are known exactly. Importing this package registers their Gymnasium ids."""

import lazy_loader

from berry_gym.envs.ids import register_shipped as _register_shipped

__version__ = "0.3.0"
# The public names are listed in __init__.pyi, and each is imported at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_register_shipped()
