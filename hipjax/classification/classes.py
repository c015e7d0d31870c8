"""Class labels: which is the finding, and the shift of the logits to another prevalence."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from hipjax.data.tables import normalise_key

ClassIndices = Int[np.ndarray, " images"]
Scores = Float[np.ndarray, "images classes"]
type Prevalence = float | Mapping[Hashable, float] | pd.Series | None

_NEGATIVE_NAMES = {"normal", "negative", "neg", "healthy", "control", "background", "no", "false", "0"}


def resolve_positive_class(classes: Sequence[Hashable] | np.ndarray, positive: Hashable = None) -> Hashable:
    """Return the class that sensitivity refers to: `positive`, or the only one not named "normal" or similar."""
    names = np.asarray(classes).tolist()
    if len(names) < 2:
        raise ValueError(f"there is only one class, {names}; at least two are needed")
    if positive is None:
        matches = [name for name in names if normalise_key(name) not in _NEGATIVE_NAMES]
    else:
        matches = [name for name in names if name == positive or normalise_key(name) == normalise_key(positive)]
    if len(matches) != 1:
        raise ValueError(f"which of the classes {names} is the finding? Say with positive= (--positive)")
    return matches[0]


def find_positive_index(classes: np.ndarray, positive: Hashable) -> int:
    return classes.tolist().index(resolve_positive_class(classes, positive))


def compute_prior_shift(
    classes: np.ndarray, class_shares: Float[np.ndarray, " classes"], prevalence: Prevalence, positive: Hashable
) -> Float[np.ndarray, " classes"]:
    """Return `ln(prevalence / class_shares)`, which moves logits from the training set's priors to `prevalence`."""
    if prevalence is None:
        return np.zeros(len(classes))
    if isinstance(prevalence, Mapping | pd.Series):
        priors = np.array([dict(prevalence).get(name, 0) for name in classes.tolist()], float)
    else:
        is_positive = np.arange(len(classes)) == find_positive_index(classes, positive)
        priors = np.where(is_positive, prevalence, class_shares * (1 - prevalence) / class_shares[~is_positive].sum())
    if not ((priors > 0) & np.isfinite(priors)).all():
        raise ValueError(
            f"prevalence must lie between 0 and 1, or map each of {classes.tolist()} to a positive share, "
            f"got {prevalence!r}"
        )
    return np.log(priors / class_shares)
