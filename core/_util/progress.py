"""Telling the user what is going on: notes through `logging`, and progress bars on a terminal."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

log = logging.getLogger("scouting_sr")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """Show a progress bar, unless the log is set to warnings only.

    Yields:
        A function `advance(amount, status)`, which moves the bar on by `amount` and shows the text `status` beside it.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    )
    with Progress(*columns, console=console, disable=not log.isEnabledFor(logging.INFO)) as bar:
        task = bar.add_task(label, total=total, status="")
        yield lambda amount, status: bar.update(task, advance=amount, status=status)
