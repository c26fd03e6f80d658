"""Progress and warnings, on stderr."""

import sys

from tqdm import tqdm

from ciquery.text import one_line


def say(line: str) -> None:
    tqdm.write(one_line(line), file=sys.stderr)


def progress(label: str, total: int | None, delay: float) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 30  # A log needs few updates.
    return tqdm(desc=label, total=total, delay=delay, mininterval=interval, maxinterval=60, file=sys.stderr)
