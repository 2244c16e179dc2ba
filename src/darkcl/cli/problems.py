"""Report the faults of a data set while a command carries on without the faulty pictures and labels."""

from darkcl.cli.terminal import complain, counted, tell
from darkcl.errors import FormatError
from darkcl.formats.labels import Problem

_MOST_SHOWN = 20


class Problems:
    def __init__(self, check_command: str | None) -> None:
        self._check_command = check_command
        self._errors: set[Problem] = set()

    def report(self, problem: Problem) -> None:
        if problem.is_warning or problem in self._errors:
            return
        self._errors.add(problem)
        if len(self._errors) <= _MOST_SHOWN:
            complain(problem)
        elif len(self._errors) == _MOST_SHOWN + 1:
            tell(
                f"There are more; `{self._check_command}` lists them all." if self._check_command else "There are more."
            )

    def finish(self) -> None:
        if self._errors:
            raise FormatError(f"the data set has {counted(len(self._errors), 'problem')}; the result is for the rest")
