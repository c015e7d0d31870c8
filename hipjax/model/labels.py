"""Hidden labels, the trees that hold them, and the zones that can select their tables."""

import dataclasses
import graphlib
import numbers
from collections.abc import Sequence
from typing import Literal

from hipjax.model.emissions.base import Emission
from hipjax.model.emissions.gaussian import Gaussian
from hipjax.wavelets.bands import STEPS

Size = int | Sequence[int]
MAX_LABEL_COUNT = 6


def parent(name: str) -> str:
    """Refer to a label of the parent node. The plain name refers to the same node's.

    Args:
        name: The label's name.

    Returns:
        An entry for a `Label`'s `given`.

    Example:
        >>> print(Label("z", 8, given=[parent("z")], position="none"))
        P(z | z')
    """
    return name + "'"


def set_frozen_fields(instance: object, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(instance, name, value)


@dataclasses.dataclass(frozen=True)
class Label:
    """A hidden discrete variable at every node.

    Args:
        name: An identifier.
        size: The number of values, or one number per level, finest first.
        given: What its table is conditioned on: names for labels of the same node, `parent(name)` for the parent's.
        position: What else selects its table: which `"child"` of its parent the node is, the node's `"zone"` (see
            `Rings`), or `"none"`.

    Raises:
        ValueError: If an argument is outside these choices.

    Example:
        >>> print(Label("m", 16, given=[parent("c"), "z"]))
        P(m | c', z, child)
    """

    name: str
    size: Size
    given: Sequence[str] = ()
    position: Literal["none", "child", "zone"] = "child"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise ValueError(f"a label's name must be an identifier, got {self.name!r}")
        is_scalar = isinstance(self.size, numbers.Number)
        sizes: Sequence[int] = [self.size] if is_scalar else self.size  # type: ignore[list-item, assignment]
        if not all(isinstance(size, numbers.Integral) and int(size) >= 1 for size in sizes):
            raise ValueError(f"label {self.name!r}: sizes must be integers >= 1, got {self.size!r}")
        given = (self.given,) if isinstance(self.given, str) else tuple(self.given)
        if len(set(given)) < len(given):
            raise ValueError(f"label {self.name!r} is given the same label twice")
        if self.position not in ("none", "child", "zone"):
            raise ValueError(f"label {self.name!r}: position must be 'none', 'child' or 'zone', got {self.position!r}")
        set_frozen_fields(self, size=int(sizes[0]) if is_scalar else tuple(map(int, sizes)), given=given)

    def __str__(self) -> str:
        given = [*self.given, *([] if self.position == "none" else [self.position])]
        return f"P({self.name} | {', '.join(given)})" if given else f"P({self.name})"


@dataclasses.dataclass(frozen=True)
class Rings:
    """Zones about each image's centre, for labels with `position="zone"`.

    Args:
        radii: The zones' boundaries in pixels, positive and increasing.

    Example:
        >>> Rings([8, 24]).radii
        (8.0, 24.0)
    """

    radii: Sequence[float]

    def __post_init__(self) -> None:
        radii = tuple(map(float, self.radii))
        if not radii or not all(radius > 0 for radius in radii) or list(radii) != sorted(set(radii)):
            raise ValueError(f"radii must be positive and increasing, got {self.radii!r}")
        set_frozen_fields(self, radii=radii)


@dataclasses.dataclass(frozen=True)
class Tree:
    """Labels and an emission over the bands of some orientations.

    Args:
        labels: Up to six labels.
        emission: The density of the bands, given the labels and the context.
        orientations: Some of `"LL"` (the low-pass band), `"LH"`, `"HL"` and `"HH"`.

    Raises:
        ValueError: If a label is unknown or repeated, or the labels of a node form a cycle.

    Example:
        >>> tree = Tree([Label("b", 4, ["a"]), Label("a", 2, [parent("a")])], Gaussian("b"), ["HH"])
        >>> [label.name for label in tree.sort_labels()]
        ['a', 'b']
    """

    labels: Sequence[Label] = ()
    emission: Emission = Gaussian()  # noqa: RUF009
    orientations: Sequence[str] = STEPS

    def __post_init__(self) -> None:
        set_frozen_fields(self, labels=tuple(self.labels), orientations=tuple(self.orientations))
        if not isinstance(self.emission, Emission):
            raise ValueError(f"emission must be an instance of Emission, such as Gaussian('m'), got {self.emission!r}")
        self.emission.check_value_semantics()
        if self.emission.component is not None and self.emission.component == self.emission.scale:
            raise ValueError("the emission's component and scale must be different labels")
        names = [label.name for label in self.labels]
        if len(set(names)) < len(names) or len(names) > MAX_LABEL_COUNT:
            raise ValueError(f"a tree takes up to {MAX_LABEL_COUNT} labels with distinct names, got {names}")
        given_names = [given.removesuffix("'") for label in self.labels for given in label.given]
        for name in (*given_names, *self.emission.label_names):
            if name not in names:
                raise ValueError(f"{name!r} is not one of the tree's labels {names}")
        self.sort_labels()

    def sort_labels(self) -> list[Label]:
        """Return the labels in ancestral order: each after those of the same node that it is given."""
        labels = {label.name: label for label in self.labels}
        sorter = graphlib.TopologicalSorter({name: label.given for name, label in labels.items()})
        try:
            return [labels[name] for name in sorter.static_order() if name in labels]
        except graphlib.CycleError as error:
            raise ValueError(f"the labels of a node form a cycle: {' -> '.join(error.args[1])}") from None
