"""A paired bootstrap over cases, and the summary tables that follow from it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from hipjax.evaluation.partitions import Partitions
from hipjax.evaluation.tasks.base import Cases, Task, Weights
from hipjax.evaluation.trials import Trial

_DRAW_COUNT = 2000
_MAX_WEIGHT_COUNT = 2**22


def _draw_weights(split_cases: Sequence[Cases], seed: int) -> Iterator[list[Weights]]:
    """Draw cases with replacement, and yield the weights of each split's test images, in batches of bounded size."""
    cases, rng = np.unique(np.concatenate(split_cases)), np.random.default_rng(seed)
    batch_size = max(1, _MAX_WEIGHT_COUNT // sum(map(len, split_cases)))
    for batch in itertools.batched(range(_DRAW_COUNT), batch_size, strict=False):
        counts = rng.multinomial(len(cases), np.full(len(cases), 1 / len(cases)), len(batch)).astype(float)
        yield [counts[:, cases.searchsorted(test_cases)] for test_cases in split_cases]


def summarise_trials(
    task: Task, trials: Mapping[str, list[Trial]], partitions: Partitions, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `Comparison.summary` and `Comparison.differences`.

    One draw of cases serves every model and split, so differences are paired, and a patient who is in the test set
    of many splits counts once.
    """
    split_cases = [partitions.test_cases[test_indices] for _, test_indices in partitions.indices.values()]
    case_count = partitions.count_tested_cases()

    def compute_metrics(weights: Sequence[Weights]) -> pd.DataFrame:
        """Return one row per draw, and one column per model and metric."""
        return pd.concat({name: pd.DataFrame(task.compute_metrics(trials[name], weights)) for name in trials}, axis=1)

    estimates = compute_metrics([np.ones((1, len(cases))) for cases in split_cases]).iloc[0]
    draws = pd.concat(map(compute_metrics, _draw_weights(split_cases, seed)))
    metrics = draws.columns.unique(1)

    rows = {}
    for name, model_trials in trials.items():
        trial_metrics, row = pd.DataFrame([trial.metrics for trial in model_trials]), {}
        for metric in metrics:
            low, high = task.compute_interval(estimates[name, metric], draws[name, metric].to_numpy(), case_count)
            row[metric], row[f"{metric}_std"] = estimates[name, metric], trial_metrics[metric].std()
            row[f"{metric}_low"], row[f"{metric}_high"] = low, high
        # The median of a time leaves out the compilation in a model's first trial.
        for column, values in trial_metrics.drop(columns=metrics).items():
            row[column] = values.median() if column in ("fit_seconds", "score_ms") else values.mean()
        rows[name] = row

    differences, metric = [], metrics[0]
    for first, second in itertools.combinations(trials, 2):
        difference = estimates[first, metric] - estimates[second, metric]
        interval = task.compute_interval(
            difference, (draws[first, metric] - draws[second, metric]).to_numpy(), case_count
        )
        differences.append((first, second, difference, *interval))
    return (
        pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="model")),
        pd.DataFrame(differences, columns=["model", "against", f"{metric}_difference", "low", "high"]),
    )
