"""Moving pixels between a feature map's positions and its channels."""

from jaxtyping import Array, Float

type FeatureMap = Float[Array, "batch rows cols channels"]


def split_patches(images: FeatureMap, side: int) -> FeatureMap:
    """Move each `side` x `side` patch into the channels of one position."""
    batch_size, row_count, column_count, _ = images.shape
    patches = images.reshape(batch_size, row_count // side, side, column_count // side, -1).swapaxes(2, 3)
    return patches.reshape(*patches.shape[:3], -1)


def merge_patches(patches: FeatureMap, side: int) -> FeatureMap:
    """Invert `split_patches`."""
    batch_size, row_count, column_count, _ = patches.shape
    images = patches.reshape(batch_size, row_count, column_count, side, -1).swapaxes(2, 3)
    return images.reshape(batch_size, side * row_count, side * column_count, -1)
