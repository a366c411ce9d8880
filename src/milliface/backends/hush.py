"""Keeping a C library's chatter off standard error."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def hushed(chatter: bytes) -> Iterator[None]:
    """Drop the lines that begin with this pattern. Others, which may be another thread's, are written afterwards."""
    with _lock, tempfile.TemporaryFile() as held:
        sys.stderr.flush()
        saved = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            held.seek(0)
            os.write(2, b"".join(line for line in held if not re.match(chatter, line)))
