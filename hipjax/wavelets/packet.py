"""The orthogonal wavelet packet transform."""

import dataclasses
import math
import re
from collections.abc import Sequence

import jax
from jaxtyping import Array, Float

from hipjax._utils.numerics import AnyArray
from hipjax._utils.parts import Settings
from hipjax.wavelets.filters import Edges, filter_bands, filter_signal, is_symmetric
from hipjax.wavelets.transform import Transform


@dataclasses.dataclass(frozen=True)
class Packet(Transform, kind="Packet"):
    """An orthogonal wavelet packet: the plain pyramid, with any further bands split as well.

    Args:
        wavelet: `"sajda"` (the paper's filter) or the name of an orthogonal PyWavelets bank.
        depth: How many times the low-pass band is split.
        edges: `"mirror"` or `"wrap"`. The default mirrors if the bank is symmetric; no other stays orthogonal.
        splits: The other bands to split, such as `"LH"` or `"LL.HL"`.

    Raises:
        ValueError: If the bank is not orthogonal with these edges, or `splits` is not a tree within `depth`.

    Example:
        >>> Packet(depth=2, splits=["HH"]).leaves(1)
        ('LH', 'HL')
    """

    wavelet: str = "sajda"
    depth: int = 5
    edges: Edges | None = None
    splits: Sequence[str] = ()
    accepts_numpy = True

    def __post_init__(self) -> None:
        symmetric = is_symmetric(self.wavelet)
        self.check_depth()
        if self.edges not in (None, "mirror", "wrap"):
            raise ValueError(f"edges must be 'mirror' or 'wrap', got {self.edges!r}")
        if self.edges == "mirror" and not symmetric:
            raise ValueError(f"{self.wavelet!r} is not symmetric, so it is orthogonal only with edges='wrap'")
        splits = {band for band in self.splits if set(band.split(".")) != {"LL"}}
        for band in splits:
            parent_band = band.rpartition(".")[0]
            if not re.fullmatch(r"[LH]{2}(\.[LH]{2})*", band) or band.count(".") + 1 >= self.depth:
                raise ValueError(f"{band!r} is not a band that a packet of depth {self.depth} can split")
            if "H" in parent_band and parent_band not in splits:
                raise ValueError(f"{band!r} can be split only if {parent_band!r} is")
        object.__setattr__(self, "edges", self.edges or ("mirror" if symmetric else "wrap"))
        object.__setattr__(self, "splits", tuple(sorted(splits, key=lambda band: (len(band), band))))

    def get_settings(self) -> Settings:
        stored = {"wavelet": self.wavelet, "depth": self.depth, "edges": self.edges, "splits": self.splits}
        return stored | self.get_subclass_settings(Packet)

    @property
    def supports_odd_lengths(self) -> bool:
        # Under a mirror, an odd signal's last high-pass output is zero and its last low-pass filter has norm √2.
        return self.edges == "mirror"

    @property
    def is_rotation_symmetric(self) -> bool:
        return is_symmetric(self.wavelet)

    def split_signal(self, signal: Float[Array, "n *rest"]) -> tuple[Float[Array, "l *rest"], Float[Array, "h *rest"]]:
        return filter_signal(signal, self.wavelet, self.edges)

    def merge_signal(self, low: Float[Array, "l *rest"], high: Float[Array, "h *rest"]) -> Float[Array, "n *rest"]:
        signal = jax.ShapeDtypeStruct((len(low) + len(high), *low.shape[1:]), low.dtype)
        transpose = jax.linear_transpose(lambda values: filter_signal(values, self.wavelet, self.edges), signal)
        return transpose((low.at[-1].divide(2) if len(low) > len(high) else low, high))[0]

    def compute_log_determinant(self, length: int) -> float:
        return length % 2 * math.log(2) / 2

    def split_bands(self, parents: Float[AnyArray, "bands *images h w"]) -> Float[AnyArray, "children *images y x"]:
        if not self.supports_odd_lengths and any(side % 2 for side in parents.shape[-2:]):
            return super().split_bands(parents)
        return filter_bands(parents, self.wavelet, self.edges)

    def __str__(self) -> str:
        shape = f"packet that also splits {', '.join(self.splits)}" if self.splits else "pyramid"
        return f"{self.wavelet} {shape}, depth {self.depth}, {self.edges} edges"
