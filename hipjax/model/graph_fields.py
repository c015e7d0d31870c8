"""A graph's fields, and the keys under which a file stores them. See docs/formats.md."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from hipjax._utils.parts import Part, Settings
from hipjax.model.emissions import adaptive, student  # noqa: F401 (a file can name their parts)
from hipjax.model.emissions.base import Emission
from hipjax.model.emissions.gaussian import Gaussian
from hipjax.model.labels import Label, Rings, Tree
from hipjax.model.score_network import ScoreNetwork
from hipjax.wavelets import network  # noqa: F401
from hipjax.wavelets.context import Context
from hipjax.wavelets.lifting import Lifting
from hipjax.wavelets.packet import Packet
from hipjax.wavelets.transform import Transform

Rotations = Literal["none", "emission", "all"]
Padding = Literal["none", "reflect"]


class GraphFields(TypedDict, total=False):
    """The keywords of `Graph.replace` and of the presets."""

    transform: Transform
    context: Context | None
    trees: Sequence[Tree]
    rotations: Rotations
    root: bool
    zones: Rings | None
    channels: int
    padding: Padding
    denoiser: ScoreNetwork | None


def _store_part(part: Part) -> Settings:
    """The format stores no kind for these three classes, which it tells apart by their position and keys."""
    return part.get_settings() if type(part) in (Packet, Lifting, Gaussian) else part.to_settings()


def _store_tree(tree: Tree) -> Settings:
    labels = [{"name": x.name, "size": x.size, "given": x.given, "position": x.position} for x in tree.labels]
    return {"labels": labels, "emission": _store_part(tree.emission), "orientations": tree.orientations}


def _load_tree(settings: Settings) -> Tree:
    labels = [Label(x["name"], x["size"], x["given"], x["position"]) for x in settings["labels"]]
    return Tree(labels, Emission.from_settings({"kind": "Gaussian"} | settings["emission"]), settings["orientations"])


def store_fields(fields: GraphFields) -> Settings:
    """A checkpoint hashes the result, so its keys keep their order, and newer ones appear only if they are set."""
    return {
        "transform": _store_part(fields["transform"]),
        "context": fields["context"] and _store_part(fields["context"]),
        "trees": [_store_tree(tree) for tree in fields["trees"]],
        "rotations": fields["rotations"],
        "root": fields["root"],
        "zones": fields["zones"] and {"radii": fields["zones"].radii},
        **({"channels": fields["channels"]} if fields["channels"] > 1 else {}),
        **({"padding": fields["padding"]} if fields["padding"] != "none" else {}),
        **({"denoiser": fields["denoiser"].get_settings()} if fields["denoiser"] else {}),
    }


def load_fields(settings: Settings) -> GraphFields:
    transform_kind = "Packet" if "wavelet" in settings["transform"] else "Lifting"
    return GraphFields(
        transform=Transform.from_settings({"kind": transform_kind} | settings["transform"]),
        context=settings["context"] and Context.from_settings(settings["context"]),
        trees=[_load_tree(tree) for tree in settings["trees"]],
        rotations=settings["rotations"],
        root=settings["root"],
        zones=settings["zones"] and Rings(settings["zones"]["radii"]),
        channels=settings.get("channels", 1),
        padding=settings.get("padding", "none"),
        denoiser=ScoreNetwork(**settings["denoiser"]) if "denoiser" in settings else None,
    )
