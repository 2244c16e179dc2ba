"""What a command says of the faults in a data set while it carries on without them."""

from darkcl.cli.terminal import complain, counted, tell
from darkcl.errors import FormatError
from darkcl.formats.labels import Problem

_MOST_SHOWN = 20


class Problems:
    def __init__(self, check_command: str) -> None:
        self._check_command = check_command
        self._errors: set[Problem] = set()

    def report(self, problem: Problem) -> None:
        if problem.is_warning or problem in self._errors:
            return
        self._errors.add(problem)
        if len(self._errors) <= _MOST_SHOWN:
            complain(problem)
        elif len(self._errors) == _MOST_SHOWN + 1:
            tell(f"There are more; `{self._check_command}` lists them all.")

    def finish(self) -> None:
        if self._errors:
            raise FormatError(f"the data set has {counted(len(self._errors), 'problem')}; the result is for the rest")
