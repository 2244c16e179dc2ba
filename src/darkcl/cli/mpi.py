"""Commands that ranks can share: joining the job, `-gpus`, and how a rank's failure ends it."""

import os
import signal
import socket
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import click

from darkcl.cli.exit_status import INTERRUPTED, ending_for
from darkcl.cli.grammar import Command, Invocation
from darkcl.cli.terminal import complain, driver_warnings, tell
from darkcl.errors import DarkclError
from darkcl.interruptions import on_interruption
from darkcl.ranks.device_assignment import Assignment, assign_devices
from darkcl.ranks.group import SINGLE_PROCESS, ProcessGroup, RankError, StoppedTogether
from darkcl.ranks.launcher import Launch, become_launcher, launched, take_saved_stdin
from darkcl.ranks.supervisor import continue_in_child

_GROUP = "darkcl.process_group"


class MpiCommand(Command):
    """A command that ranks can share. It adds -gpus, and passes `process_group` and this rank's `device`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        about = "Share the work among these devices, such as 0,1. It needs MPI."
        self.params.append(click.Option(["-gpus"], metavar="LIST", help=about, callback=_listed))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # From here on, whatever stops one rank must stop the others.
        launch, invocation = launched(), ctx.ensure_object(Invocation)
        ctx.meta[_GROUP] = invocation.lasting.enter_context(_joined(launch)) if launch else SINGLE_PROCESS
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        options, process_group = ctx.params, ctx.meta[_GROUP]
        listed = options.pop("gpus")
        if listed and options["nogpu"]:
            raise click.UsageError("-gpus and -nogpu cannot both be given", ctx)
        if process_group.size > 1:
            assignments = assign_devices(process_group, options["device"], listed, options["nogpu"])
            _announce(assignments)
            options |= {"device": assignments[process_group.rank].device, "nogpu": False}
        elif len(listed) > 1:
            become_launcher(len(listed), ctx.obj.arguments, reads_stdin=options.get("images") == ())
        elif listed:
            options["device"] = listed[0]
        options["process_group"] = process_group
        return super().invoke(ctx)


def _listed(ctx: click.Context, flag: click.Parameter, text: str | None) -> list[str]:
    devices = [] if text is None else [each.strip() for each in text.split(",")]
    if not all(devices):
        raise click.BadParameter(f"{text!r} is not a list of devices with commas between them, such as 0,1.")
    return devices


def _announce(assignments: list[Assignment]) -> None:
    ranks = defaultdict(list)
    for rank, assignment in enumerate(assignments):
        ranks[assignment].append(str(rank))
    for each, own in ranks.items():
        tell(f"Rank{'s' * (len(own) > 1)} {', '.join(own)}: device {each.device} of {each.host}, {each.name}")
    if len({assignment.kind for assignment in assignments}) > 1:
        tell("darkcl: warning: CPUs and GPUs get equal shares, so the slowest sets the pace. See `darkcl devices`.")


@contextmanager
def _joined(launch: Launch) -> Iterator[ProcessGroup]:
    from darkcl.ranks.mpi import MpiGroup, read_timeout
    from darkcl.ranks.mpi_library import load_mpi

    title, stderr = f"rank {launch.rank} on {socket.gethostname()}", sys.stderr

    def report(message: str) -> None:
        complain(message, stderr)

    try:
        timeout, _ = read_timeout(), load_mpi()
    except DarkclError as error:
        report(f"{title}: {error}")
        signal.raise_signal(signal.SIGTERM)  # After a plain exit, MPICH's launcher would let the others wait.
        raise
    continue_in_child(lambda how: report(f"{title} {how}"))
    if launch.rank == 0:
        take_saved_stdin()
    with ExitStack() as undo:
        process_group = MpiGroup(launch, timeout, report)
        # A KeyboardInterrupt could leave the other ranks waiting in the middle of an exchange.
        on_interruption(lambda _: process_group.fail(RankError(f"{title} was interrupted", INTERRUPTED)))
        if not process_group.is_root:
            nowhere = undo.enter_context(Path(os.devnull).open("w", errors="replace"))
            undo.enter_context(redirect_stdout(nowhere))
            undo.enter_context(redirect_stderr(nowhere))
            undo.enter_context(driver_warnings(f"{title}: ", stderr))  # Rank 0 prints every other kind of warning.
        status: int | None = 0
        try:
            yield process_group
        except BaseException as error:
            if (status := _orderly_status(error)) is None:
                process_group.fail(_failure(error, title))
        failure = process_group.leave()
    if not process_group.is_root:  # A launcher may kill rank 0 at once if another rank ends badly.
        return
    if failure:
        report(str(failure))
    if status := failure.status if failure else status:
        sys.exit(status)


def _orderly_status(error: BaseException) -> int | None:
    """The exit status, if no other rank can be waiting for this one when `error` is raised. Otherwise None."""
    if isinstance(error.__cause__, StoppedTogether):  # Inside click's Abort.
        return INTERRUPTED
    # click exits when a pipe breaks, which may be at any time.
    if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
        return int(error.code or 0)
    return None


def _failure(error: BaseException, title: str) -> RankError:
    if isinstance(error, RankError):
        return error
    status, message = ending_for(error) or (1, "".join(traceback.format_exception(error)).rstrip())
    return RankError(f"{title}: {message}", status)
