"""Ensembles of pyramid networks: how each kind is fed, and how its outputs become class scores."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import Self, cast, override

import jax
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from hipjax._utils.container import Contents
from hipjax._utils.threads import map_in_threads
from hipjax.classification.classes import Scores, find_positive_index
from hipjax.classification.regions import Regions
from hipjax.classification.resampling import resample_image
from hipjax.classification.rules.annotations import rasterise_annotations
from hipjax.classification.rules.base import Evidence
from hipjax.classification.training_data import TrainingData
from hipjax.classification.view import Region
from hipjax.hpnn import poses, specks
from hipjax.hpnn.coarse_to_fine import CoarseToFineNetwork, compute_speck_logits
from hipjax.hpnn.combined import CombinedNetwork
from hipjax.hpnn.design import Design
from hipjax.hpnn.fine_to_coarse import FineToCoarseNetwork
from hipjax.hpnn.mass_network import MassNetwork, compute_class_logits, compute_class_maps
from hipjax.hpnn.network import Network

_MAX_STACK_SIZE, _MAX_STACK_PIXELS = 4, 2**20


@dataclasses.dataclass(frozen=True)
class Ensemble[N: Network](abc.ABC):
    """Networks of one design, whose outputs are averaged."""

    design: Design
    class_count: int
    positive_index: int  # the class that specks indicate; 0 for mass networks
    networks: tuple[N, ...] = ()

    @classmethod
    @abc.abstractmethod
    def plan_training(cls, design: Design, data: TrainingData) -> tuple[Self, np.ndarray]:
        """Return an ensemble with no networks yet, and each region's training target."""

    @abc.abstractmethod
    def prepare_region(self, region: Region) -> Float[np.ndarray, "y x"]: ...

    @abc.abstractmethod
    def compute_scores(self, regions: Regions) -> Scores: ...

    @abc.abstractmethod
    def compute_evidence(self, regions: Regions) -> Evidence: ...

    def initialise_network(self, rng: np.random.Generator) -> N:
        return cast(N, ARCHITECTURES[self.design.direction][1](self.design, self.class_count, rng))

    def with_networks(self, *networks: N) -> Self:
        return dataclasses.replace(self, networks=networks)

    def iterate_mean_outputs(
        self, function: Callable[[N, np.ndarray, int], np.ndarray | jax.Array], regions: Regions
    ) -> Iterator[np.ndarray]:
        """Yield each region's mean over the members of `function(network, stack, member index)`."""
        stack_size = int(np.clip(_MAX_STACK_PIXELS // np.prod(regions.view.window), 1, _MAX_STACK_SIZE))

        def apply_to_stack(start: int) -> np.ndarray:
            prepared = [self.prepare_region(region) for region in regions[start : start + stack_size]]
            stack = np.resize(prepared, (stack_size, *prepared[0].shape))  # one shape, so one compilation
            outputs = [function(network, stack, member) for member, network in enumerate(self.networks)]
            return np.mean(outputs, axis=0, dtype=float)[: len(prepared)]

        starts = regions.show_progress(range(0, len(regions), stack_size), "scoring")
        return (output for outputs in map_in_threads(apply_to_stack, starts) for output in outputs)

    def count_parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.networks))

    def to_contents(self) -> Contents:
        settings = {
            "design": self.design.to_settings(),
            "classes": self.class_count,
            "finding": self.positive_index,
            "members": len(self.networks),
        }
        arrays = {
            f"[{member}].{key}": array
            for member, network in enumerate(self.networks)
            for key, array in network.to_arrays().items()
        }
        return Contents("", settings, arrays)

    @staticmethod
    def from_contents(contents: Contents) -> Ensemble:
        settings, design = contents.settings, Design.from_settings(contents.settings["design"])
        ensemble = ARCHITECTURES[design.direction][0](design, settings["classes"], settings["finding"])
        template = ensemble.initialise_network(np.random.default_rng(0))
        keys = template.to_arrays()
        members = ({key: contents.arrays[f"[{member}].{key}"] for key in keys} for member in range(settings["members"]))
        return ensemble.with_networks(*map(template.with_arrays, members))


class MassEnsemble(Ensemble[MassNetwork]):
    """Scores are the mean class logits over the members and their poses."""

    @classmethod
    @override
    def plan_training(cls, design: Design, data: TrainingData) -> tuple[Self, np.ndarray]:
        if data.annotations:
            raise ValueError(f"only 'coarse_to_fine' learns from points and masks, not {design.direction!r}")
        return cls(design, len(data.classes), 0), data.class_indices

    @override
    def prepare_region(self, region: Region) -> Float[np.ndarray, "y x"]:
        """Shrink a region that is finer than the network's grid."""
        zoom = min(1.0, 4 * self.design.radius_count / min(region.shape))
        return resample_image(region, np.full(2, zoom)).astype(np.float32)

    @override
    def compute_scores(self, regions: Regions) -> Scores:
        def compute_logits(network: MassNetwork, stack: np.ndarray, member: int) -> np.ndarray:
            return compute_class_logits(network, stack, poses.make_scoring_poses(self.design, member))

        return np.array(list(self.iterate_mean_outputs(compute_logits, regions)))

    @override
    def compute_evidence(self, regions: Regions) -> Evidence:
        region = self.prepare_region(regions[0])
        member_maps = [
            compute_class_maps(network, region, poses.make_scoring_poses(self.design, member))
            for member, network in enumerate(self.networks)
        ]
        maps = ndimage.gaussian_filter(np.mean(member_maps, axis=0, dtype=float), 2, axes=(1, 2))
        zoom = np.divide(regions.view.window, region.shape)
        return np.stack([resample_image(class_map, zoom) / zoom.prod() for class_map in maps])


class SpeckEnsemble(Ensemble[CoarseToFineNetwork]):
    """The finding's score is the cluster score of the mean map of speck logits. The other class scores zero."""

    @classmethod
    @override
    def plan_training(cls, design: Design, data: TrainingData) -> tuple[Self, np.ndarray]:
        if len(data.classes) > 2:
            raise ValueError(f"'coarse_to_fine' takes two classes, got {data.classes.tolist()}")
        positive_index = find_positive_index(data.classes, data.positive)
        targets = rasterise_annotations(data.regions, data.class_indices == positive_index, data.annotations)
        return cls(design, len(data.classes), positive_index), targets

    @override
    def prepare_region(self, region: Region) -> Float[np.ndarray, "y x"]:
        return region.astype(np.float32)

    def iterate_logit_maps(self, regions: Regions) -> Iterator[Float[np.ndarray, "rows cols"]]:
        return self.iterate_mean_outputs(lambda network, stack, _: compute_speck_logits(network, stack), regions)

    @override
    def compute_scores(self, regions: Regions) -> Scores:
        maps = self.iterate_logit_maps(regions)
        scores = [specks.compute_cluster_score(logits, self.design.cluster) for logits in maps]
        return np.outer(scores, np.arange(self.class_count) == self.positive_index)

    @override
    def compute_evidence(self, regions: Regions) -> Evidence:
        """Distribute the cluster score over the pixels that reach it."""
        (logits,) = self.iterate_logit_maps(regions)
        score = specks.compute_cluster_score(logits, self.design.cluster)
        weights = ndimage.gaussian_filter((logits >= score).astype(float), 1)
        return np.multiply.outer(np.arange(self.class_count) == self.positive_index, score * weights / weights.sum())


ARCHITECTURES: dict[str, tuple[type[Ensemble], type[Network]]] = {
    "fine_to_coarse": (MassEnsemble, FineToCoarseNetwork),
    "coarse_to_fine": (SpeckEnsemble, CoarseToFineNetwork),
    "combined": (MassEnsemble, CombinedNetwork),
}
