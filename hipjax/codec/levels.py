"""One level of the pyramid: its nodes' regression inputs, and the storage of their details."""

import numpy as np
from jaxtyping import Bool, Float, Int

from hipjax.codec.stages import DETAILS

type Coordinates = Int[np.ndarray, " nodes"]

# For each child position, the offsets of the adjacent nodes that earlier passes have coded.
CAUSAL_OFFSETS = [
    [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if (child // 2 + y) % 2 * 2 + (child + x) % 2 < child]
    for child in range(4)
]


class Level:
    """The low-pass band, which the decoder already has, and the details of an image of `shape`.

    Details lie on the low-pass band's grid. Along an odd side, the last high-pass coefficient does not exist.
    """

    def __init__(
        self,
        low_pass: Int[np.ndarray, "y x"],
        shape: tuple[int, int],
        context_offsets: list[tuple[int, int]],
        flat_threshold: float,
    ) -> None:
        self.low_pass, self._shape, self._flat_threshold = low_pass, shape, flat_threshold
        self._radius = max(map(max, context_offsets))
        self._padded = np.pad(np.ascontiguousarray(low_pass), self._radius, "symmetric")
        self._linear_offsets = np.array(context_offsets) @ [self._padded.shape[1], 1]
        self._details = np.zeros((len(DETAILS), *low_pass.shape), np.int32)

    def get_bands(self) -> list[Int[np.ndarray, "y x"]]:
        """Return views of LL, LH, HL and HH."""
        row_count, column_count = (side // 2 for side in self._shape)
        lh, hl, hh = self._details
        return [self.low_pass, lh[:, :column_count], hl[:row_count], hh[:row_count, :column_count]]

    def compute_presence(self, rows: Coordinates, cols: Coordinates) -> Bool[np.ndarray, "3 nodes"]:
        """Return which details exist at each node."""
        has_row, has_column = rows < self._shape[0] // 2, cols < self._shape[1] // 2
        return np.array([has_column, has_row, has_row & has_column])

    def compute_context(
        self, rows: Coordinates, cols: Coordinates
    ) -> tuple[Int[np.ndarray, "f nodes"], Bool[np.ndarray, " nodes"]]:
        """Return the low-pass differences about each node, and whether they are all within the flat threshold."""
        centres = (rows + self._radius) * self._padded.shape[1] + cols + self._radius
        differences = self._padded.take(centres + self._linear_offsets[:, None]) - self._padded.take(centres)
        return differences, np.abs(differences).max(0) <= self._flat_threshold

    def gather_inputs(
        self,
        rows: Coordinates,
        cols: Coordinates,
        context: Int[np.ndarray, "f nodes"],
        child: int,
        bounds: Int[np.ndarray, "2 2"],
    ) -> Float[np.ndarray, "inputs nodes"]:
        """Return the causal neighbours' details, the context, and zeros for the node's own details.

        Neighbours outside `bounds`, the first and last row and column, count as zero: other tiles run concurrently.
        """
        inputs = np.zeros((len(DETAILS) * (len(CAUSAL_OFFSETS[child]) + 1) + len(context), len(rows)))
        inputs[-len(DETAILS) - len(context) : -len(DETAILS)] = context
        bounds = np.minimum(bounds, np.array(self.low_pass.shape)[:, None] - 1)
        row_is_inside, column_is_inside = (
            {-1: coordinates > first, 0: True, 1: coordinates < last}
            for coordinates, (first, last) in zip((rows, cols), bounds, strict=True)
        )
        details = self._details.reshape(len(DETAILS), -1)
        for index, (y, x) in enumerate(CAUSAL_OFFSETS[child]):
            neighbours = details.take((rows + y) * self.low_pass.shape[1] + cols + x, 1, mode="clip")
            is_inside = row_is_inside[y] & column_is_inside[x]
            inputs[len(DETAILS) * index : len(DETAILS) * (index + 1)] = neighbours * is_inside
        return inputs

    def read_details(self, rows: Coordinates, cols: Coordinates) -> Float[np.ndarray, "3 nodes"]:
        return self._details.reshape(len(DETAILS), -1).take(rows * self.low_pass.shape[1] + cols, axis=1).astype(float)

    def write_details(self, rows: Coordinates, cols: Coordinates, details: Float[np.ndarray, "3 nodes"]) -> None:
        indices = rows * self.low_pass.shape[1] + cols
        for band, values in zip(self._details, details, strict=True):
            band.put(indices, values)
