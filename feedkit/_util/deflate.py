"""Exports `zlib`: ISA-L's version if it is installed, and otherwise the standard one. Any thread may use it.

ISA-L inflates and computes checksums several times as fast, but has no wheels for some platforms.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zlib
else:
    try:
        from isal import isal_zlib as zlib
    except ImportError:
        import zlib

__all__ = ["zlib"]
