"""The largest structures that the engine accepts, checked when a graph is declared and before anything is allocated."""

import math

from hipjax.model.engine.elimination import plan_elimination
from hipjax.model.layer import Layer

MAX_CHANNEL_COUNT = 64
MAX_FEATURE_COUNT = 2048  # of [g; f]
MAX_TABLE_SIZE = 2**22
MAX_NODE_STATE_COUNT = 2**16  # joint label values that one node's messages range over
MAX_MOMENT_COUNT = 2**25  # components × (features + 1)² of one layer


def check_feature_count(level: int, count: int) -> None:
    if count > MAX_FEATURE_COUNT:
        raise ValueError(
            f"a node at level {level} would have {count:,} bands and context features, over the limit of "
            f"{MAX_FEATURE_COUNT:,}; use fewer splits or channels, or a smaller context"
        )


def check_layer_size(layer: Layer) -> None:
    def check_size(description: str, size: int, limit: int) -> None:
        if size > limit:
            raise ValueError(f"level {layer.level} is too large: {description} {size:,}, over the limit of {limit:,}")

    for label in layer.tree.labels:
        check_size(f"the table of label {label.name!r} has size", math.prod(layer.table_shape(label)), MAX_TABLE_SIZE)
    scopes = [set(layer.emission.label_names), {label.name for label in layer.tree.labels if layer.level}]
    parent_names = {
        name for label in layer.tree.labels for name in label.given if name not in scopes[1] and "'" in name
    }
    state_count = max(
        plan_elimination(layer, scopes).max_state_count, math.prod(map(layer.sizes.__getitem__, parent_names))
    )
    check_size("a node's joint label values number", state_count, MAX_NODE_STATE_COUNT)
    moment_count = layer.component_count * (layer.shape.feature_count + 1) ** 2
    check_size("components × (features + 1)² is", moment_count, MAX_MOMENT_COUNT)
