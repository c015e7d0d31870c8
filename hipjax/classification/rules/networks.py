"""The HPNN rule: an ensemble of pyramid networks, each trained without one fold."""

import dataclasses
import functools
import itertools
import threading
from typing import override

import numpy as np

from hipjax._utils.container import Contents
from hipjax._utils.parts import Settings
from hipjax._utils.progress import make_progress_bar
from hipjax._utils.threads import map_in_threads
from hipjax.classification.classes import Scores
from hipjax.classification.regions import Regions
from hipjax.classification.rules.base import Evidence, Rule
from hipjax.classification.rules.ensembles import ARCHITECTURES, Ensemble
from hipjax.classification.training_data import TrainingData
from hipjax.hpnn.design import Design, make_default_design
from hipjax.hpnn.network import Network, RegionReader
from hipjax.hpnn.training import train_network

_CACHE_BYTES = 2**28
_CALIBRATION_FOLD_COUNT = 3  # if the ensemble has one member


def _make_region_reader(ensemble: Ensemble, regions: Regions) -> RegionReader:
    """Return a reader of prepared regions that caches up to `_CACHE_BYTES` of them."""

    @functools.lru_cache(_CACHE_BYTES // ensemble.prepare_region(regions[0]).nbytes)
    def read_region(index: int) -> np.ndarray:
        return ensemble.prepare_region(regions[index])

    for index in range(len(regions)):  # an invalid region raises before any training
        read_region(index)
    return read_region


def _train_networks(
    ensemble: Ensemble, data: TrainingData, targets: np.ndarray, training_masks: list[np.ndarray]
) -> list[Network]:
    """Train a network on each mask, in threads."""
    read_region, stop_event = _make_region_reader(ensemble, data.regions), threading.Event()
    rngs = [np.random.default_rng([data.seed, member]) for member in range(len(training_masks))]
    networks = [ensemble.initialise_network(rng) for rng in rngs]
    if isinstance(data.initial_parameters, Ensemble):
        sources = itertools.cycle(data.initial_parameters.networks)
        networks = [network.with_arrays(next(sources).to_arrays()) for network in networks]
    step_count = len(networks) * networks[0].stage_count * ensemble.design.steps

    def train_member(member: int) -> Network:
        network = networks[member]
        batches = network.sample_batches(read_region, targets, np.flatnonzero(training_masks[member]), rngs[member])
        for network in train_network(networks[member], batches):  # noqa: B007
            progress_bar.update()
            if stop_event.is_set():
                break
        return network

    with make_progress_bar(None, "training", "step", data.regions.progress, like=range(step_count)) as progress_bar:
        return list(map_in_threads(train_member, range(len(networks)), stop_event))


@dataclasses.dataclass(frozen=True)
class NetworkRule(Rule[Ensemble], kind="networks"):
    """Scores a window with pyramid networks. The fields are those of `HPNNClassifier`; None selects the default."""

    direction: str = "fine_to_coarse"
    paper: bool = False
    levels: int | None = None
    width: int | None = None
    steps: int | None = None
    members: int | None = None
    cluster: int | None = None

    def __post_init__(self) -> None:
        if self.direction not in ARCHITECTURES:
            raise ValueError(f"direction must be one of {list(ARCHITECTURES)}, got {self.direction!r}")
        self.make_design(region_count=1, side=1, source=None)  # validates the limits before any image is read

    def make_design(self, region_count: int, side: int, source: Design | None) -> Design:
        design = make_default_design(self.direction, self.paper, region_count, side)
        overrides = {"steps": self.steps, "members": self.members, "cluster": self.cluster}
        if source is None:
            overrides |= {"levels": self.levels, "width": self.width}
        else:
            design = design.for_fine_tuning(source)
        given: Settings = {name: value for name, value in overrides.items() if value is not None}
        return dataclasses.replace(design, **given)

    @override
    def fit(self, data: TrainingData) -> tuple[Ensemble, Scores]:
        """Each member scores the fold that it was not trained on, so held-out scores need no further training."""
        source = data.initial_parameters.design if isinstance(data.initial_parameters, Ensemble) else None
        design = self.make_design(len(data.regions), min(data.regions.view.window), source)
        ensemble, targets = ARCHITECTURES[self.direction][0].plan_training(design, data)
        masks = data.make_validation_masks(design.members if design.members > 1 else _CALIBRATION_FOLD_COUNT)
        training_masks = [~mask for mask in masks] + [np.ones(len(data.regions), bool)] * (design.members == 1)
        networks = _train_networks(ensemble, data, targets, training_masks)
        held_out = np.zeros((len(data.regions), len(data.classes)))
        for network, mask in zip(networks, masks, strict=False):
            held_out[mask] = ensemble.with_networks(network).compute_scores(data.regions[mask])
        return ensemble.with_networks(*networks[-design.members :]), held_out

    @override
    def compute_scores(self, parameters: Ensemble, regions: Regions) -> Scores:
        return parameters.compute_scores(regions)

    @override
    def compute_evidence(self, parameters: Ensemble, regions: Regions) -> Evidence:
        return parameters.compute_evidence(regions)

    @override
    def get_settings(self) -> Settings:
        """Return no settings: the fields only configure training, and the ensemble stores the resulting design."""
        return {}

    @override
    def to_contents(self, parameters: Ensemble) -> Contents:
        return parameters.to_contents()

    @override
    def from_contents(self, contents: Contents) -> Ensemble:
        return Ensemble.from_contents(contents)
