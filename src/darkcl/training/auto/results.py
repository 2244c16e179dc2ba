"""A run's `report.html` and `metrics.json`."""

import time
from typing import Literal

from darkcl.evaluation.report import Progress, write_report
from darkcl.training.auto.choices import Choices
from darkcl.training.auto.record import Record
from darkcl.training.auto.run_folder import RunFolder
from darkcl.training.auto.scoring import Scored

Status = Literal["running", "stopped", "finished"]


def write_results(folder: RunFolder, choices: Choices, record: Record, best: Scored | None, status: Status) -> None:
    """The metrics come last, because they mark the run as finished."""
    losses, scores = record.losses, sorted(record.scores.items())
    iterations, best_iteration = losses[-1][0] if losses else 0, best.seen // choices.batch if best else None
    spent, now = f"{iterations:,} iterations in {duration(record.seconds)}", time.strftime("%Y-%m-%d %H:%M")
    sentence = {
        "running": f"Training was {record.progress:.0%} done at {now}, after {spent}.",
        "stopped": f"Stopped at {now}, {record.progress:.0%} done, after {spent}.",
        "finished": f"Finished at {now}, after {spent}.",
    }[status]
    write_report(
        folder.report,
        title=folder.path.resolve().name,
        status=sentence,
        settings=choices.described(),
        progress=Progress(losses, scores, best_iteration, is_running=status == "running"),
        review=best.review if best else None,
    )
    if folder.checkpoint.exists():
        folder.write_metrics(
            {
                "finished": status == "finished",
                "iterations": iterations,
                "seconds": round(record.seconds, 1),
                "best": best and {"iteration": best_iteration, **best.review.scores.to_dict()},
                "validations": [{"iteration": iteration, **figures} for iteration, figures in scores],
                "losses": [[iteration, round(loss, 5)] for iteration, loss in losses],
            }
        )


def duration(seconds: float) -> str:
    """As 9:58, or 1:09:58."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
