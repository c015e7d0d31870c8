"""The progress bar of every long-running operation."""

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

_DELAY_SECONDS = 3


def make_progress_bar[Item](
    items: Iterable[Item] | None, title: str, unit: str, show: bool, like: object = None
) -> tqdm[Item]:
    """A tqdm bar that appears after a delay, if `show` is set. Its total is the length of `like`, else of `items`."""
    from tqdm import tqdm

    total = operator.length_hint(items if like is None else like) or None
    return tqdm(items, title, total, leave=False, mininterval=1, disable=not show, unit=unit, delay=_DELAY_SECONDS)
