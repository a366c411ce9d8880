"""What the commands say on standard error."""

import sys


def printable(text: str) -> str:
    """One line that a terminal shows as it is, whatever a file's name or a model's notes hold."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def complain(problem: BaseException | str, outcome: str = "") -> None:
    if isinstance(problem, OSError) and problem.filename:
        problem = f"{problem.filename2 or problem.filename}: {problem.strerror}"
    elif isinstance(problem, MemoryError):
        problem = f"out of memory: {problem}"
    print(printable(f"{problem}; {outcome}" if outcome else str(problem)), file=sys.stderr)


class Skipped:
    """Names each input that fails, so that the rest can be done."""

    def __init__(self) -> None:
        self.status = 0

    def __call__(self, problem: BaseException | str) -> None:
        complain(problem, "skipped")
        self.status = 1
