"""The classifier that stacks HIP and HPNN."""

from collections.abc import Hashable
from typing import override

from numpy.typing import ArrayLike

from hipjax._utils.paths import PathLike
from hipjax.classification.candidates import Centres, Images, Spacing
from hipjax.classification.classes import Prevalence
from hipjax.classification.density_classifier import DensityClassifier
from hipjax.classification.fine_tuning import load_initial_predictor
from hipjax.classification.predictor import Predictor
from hipjax.classification.rules.hybrid import HybridRule
from hipjax.classification.rules.networks import NetworkRule
from hipjax.model.graph import Graph


class HybridClassifier(DensityClassifier):
    """Classify regions with HIP's posterior rule and an HPNN, stacked on their held-out scores.

    It has `HIPClassifier`'s interface, novelty included, and uses no external pretrained network.

    Args:
        graph: HIP's graph, by default `graphs.for_detection()`.
        direction, steps, members: As for `HPNNClassifier`.
        init: The path of a saved `HybridClassifier`. Its networks are fine-tuned, and its HIP rule joins the stack.
            The path is not saved.
        normalisation, spacing, prevalence, positive, novel_share, max_iterations, seed, progress: As for
            `HIPClassifier`.

    Raises:
        ValueError: As for `HPNNClassifier`.

    Example:
        >>> import hipjax as hj
        >>> classifier = hj.HybridClassifier(direction="coarse_to_fine", positive="calc", members=2)
        >>> classifier.set_params(prevalence=0.05).prevalence
        0.05
    """

    _kind = "hybrid-classifier"

    def __init__(
        self,
        graph: Graph | None = None,
        direction: str = "fine_to_coarse",
        *,
        steps: int | None = None,
        members: int | None = None,
        init: PathLike | None = None,
        normalisation: str | None = None,
        spacing: float | None = None,
        prevalence: Prevalence = None,
        positive: Hashable = None,
        novel_share: float = 0.05,
        max_iterations: int = 50,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        self.graph = graph
        self.direction = direction
        self.steps = steps
        self.members = members
        self.init = init
        self.normalisation = normalisation
        self.spacing = spacing
        self.prevalence = prevalence
        self.positive = positive
        self.novel_share = novel_share
        self.max_iterations = max_iterations
        self.seed = seed
        self.progress = progress

    @override
    def _make_rule(self) -> HybridRule:
        return HybridRule(NetworkRule(self.direction, steps=self.steps, members=self.members))

    @override
    def _load_initial_predictor(self) -> Predictor | None:
        return load_initial_predictor(self.init, self._kind, {"direction": self.direction})

    @override
    def compute_model_statistics(
        self, images: Images, labels: ArrayLike, centres: Centres = None, spacing: Spacing = None
    ) -> dict[str, float]:
        posterior, ensemble = (x.parameters for x in self.get_predictor().fitted_rule.parameters.members[:2])
        regions = self._make_regions(images, centres, spacing)
        return {
            "bits_per_pixel": regions.compute_bits_per_pixel(self._get_novelty_model().model).mean(),
            "parameters": posterior.model.parameter_count() + ensemble.count_parameters(),
        }
