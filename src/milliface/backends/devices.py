"""Which device a back end was asked for, and what happens when that cannot do all the work."""

import logging
from collections import Counter
from collections.abc import Iterable

from milliface.errors import UsageError

CPU = "cpu"
_WITH_CPU = "+cpu"


class Device:
    """Written as `NAME[,OPTION=VALUE...][+cpu]`. Only with `+cpu` may operators that it lacks run on the CPU."""

    def __init__(self, text: str | None, backend: str) -> None:
        if not isinstance(text, str | None):
            raise UsageError(f"a device is given by its name, such as 'cpu', not {text!r}")
        self.text, self.backend, self._reported = CPU if text is None else text, backend, False
        self.may_fall_back = self.text.endswith(_WITH_CPU)
        self.name, *options = self.text.removesuffix(_WITH_CPU).split(",")
        if not all("=" in option for option in options):
            raise UsageError(f"a device's options are NAME=VALUE, after commas; {text!r} has something else")
        self.options = dict(option.split("=", 1) for option in options)

    def absent(self, present: Iterable[str], cause: object = None) -> UsageError:
        return self._refusal(f"there is no device {self.name!r}", cause, present)

    def failed(self, others: Iterable[str], cause: object) -> UsageError:
        return self._refusal(f"the device {self.name!r} did not start", cause, others)

    def _refusal(self, problem: str, cause: object, choices: Iterable[str]) -> UsageError:
        why = f" ({' '.join(str(cause).split())})" if cause else ""
        return UsageError(f"{problem} on the {self.backend} back end{why}; choose from {', '.join(choices)}")

    def take_no_options(self) -> None:
        if self.options:
            raise UsageError(f"the device {self.name!r} takes no options on the {self.backend} back end")

    def leaves_to_cpu(self, operators: Iterable[str] | None) -> None:
        """Refuse, or report once, what the device did not take. None is for operators that cannot be named."""
        counts = Counter(operators or ())
        if operators is not None and not counts:
            return
        left = ", ".join(f"{count} {kind}" for kind, count in counts.most_common()) or "some operators"
        if not self.may_fall_back:
            way_out = f"ask for the device {self.text + _WITH_CPU!r} to allow that"
            raise UsageError(f"{self.name} would leave {left} to the CPU; {way_out}")
        if not self._reported:
            self._reported = True
            logging.getLogger("milliface").warning("partial delegation: %s leaves %s to the CPU", self.name, left)
