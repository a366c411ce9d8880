"""Integer graphs as machine code, generated for the CPU at hand. docs/native.md has the design."""

from milliface.backends.native.backend import NativeBackend

__all__ = ["NativeBackend"]
