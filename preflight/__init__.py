"""The public API: what a check or a script may import. __init__.pyi lists it.

Names load on first use, so that a gate pays for no other command's libraries.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
