"""A detector as an object file and a C header, made by the native back end's own generator."""

from milliface.export.c.library import c_library

__all__ = ["c_library"]
