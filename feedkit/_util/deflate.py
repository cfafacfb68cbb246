"""zlib's interface, from ISA-L where that has wheels: it inflates and sums several times as fast."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zlib
else:
    try:
        from isal import isal_zlib as zlib
    except ImportError:
        import zlib

__all__ = ["zlib"]
