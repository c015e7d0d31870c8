"""A lazy sequence of the regions that a classifier reads."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, overload

import numpy as np
from jaxtyping import Float

from hipjax._utils.progress import make_progress_bar
from hipjax.classification.candidates import Candidate, Candidates
from hipjax.classification.view import Region, View
from hipjax.model.graph import Graph
from hipjax.model.model import Model
from hipjax.model.scoring import add_dither, bits_per_pixel


@dataclasses.dataclass(frozen=True)
class Regions(Sequence[Region]):
    """Regions that are read, resampled, cut and normalised on demand.

    An integer index gives a 2-D array. A slice, mask or index array gives another lazy sequence.
    """

    view: View
    candidates: Candidates
    check: Callable[[Candidate], None]
    progress: bool

    def __len__(self) -> int:
        return len(self.candidates)

    @overload
    def __getitem__(self, key: int) -> Region: ...
    @overload
    def __getitem__(self, key: slice | np.ndarray) -> Self: ...
    def __getitem__(self, key: int | slice | np.ndarray) -> Region | Self:
        if isinstance(key, int | np.integer):
            return self.view.normalise(self.view.cut_region(self.read_candidate(key)))[0]
        return dataclasses.replace(self, candidates=self.candidates.select(key))

    def read_candidate(self, position: int) -> Candidate:
        """Return the whole resampled image that a region is cut from."""
        candidate = self.candidates.read(position, self.view.spacing)
        self.check(candidate)
        return candidate

    def locate_centre(self, candidate: Candidate) -> Float[np.ndarray, "2"]:
        """Return the candidate's centre in its region."""
        return np.array(self.view.window, float) // 2 if self.view.uses_window(candidate) else candidate.centre

    def get_zone_centres(self, graph: Graph) -> Float[np.ndarray, "regions 2"] | None:
        """Return the `centres` argument of `fit` and `score` for `graph`: None unless it has zones."""
        if graph.zones is None:
            return None
        return np.array([self.locate_centre(self.read_candidate(position)) for position in range(len(self))])

    def show_progress[Item](self, batches: Iterable[Item], title: str) -> Iterable[Item]:
        return make_progress_bar(batches, title, "batch", self.progress)

    def compute_bits_per_pixel(self, model: Model) -> Float[np.ndarray, " regions"]:
        """Return `hipjax.bits_per_pixel` in the images' own grey units, for a model of the normalised regions."""
        rng, divisors = np.random.default_rng(0), []

        def iterate_dithered() -> Iterator[Region]:
            for position in range(len(self)):
                region, divisor = self.view.normalise(
                    add_dither(self.view.cut_region(self.read_candidate(position)), rng)
                )
                divisors.append(divisor)
                yield region

        if not len(self):
            return np.zeros(0)
        centres = self.get_zone_centres(model.graph)
        return bits_per_pixel(model, iterate_dithered(), centres=centres, progress=self.progress) + np.log2(divisors)
