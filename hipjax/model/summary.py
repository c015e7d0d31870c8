"""The HTML that a notebook shows for a `Graph` or a `Model`. All text is escaped."""

import dataclasses
import html
from collections.abc import Iterable
from typing import ClassVar, Protocol

from hipjax.model.layer import Layer
from hipjax.model.summary_diagram import draw_diagram


class _Graph(Protocol):
    """`Graph`, which imports this module."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]

    @property
    def layers(self) -> tuple[Layer, ...]: ...
    @property
    def depths(self) -> tuple[int, ...]: ...


def _render_table(rows: Iterable[tuple[str, Iterable[object]]], alignment: str) -> str:
    def render_row(heading: str, values: Iterable[object]) -> str:
        cells = (f'<td style="text-align:{alignment};padding:2px 8px">{html.escape(str(x))}</td>' for x in values)
        return f'<tr><th style="text-align:left;padding:2px 8px">{html.escape(heading)}</th>{"".join(cells)}</tr>'

    return f'<table style="table-layout:auto;margin:0">{"".join(render_row(*row) for row in rows)}</table>'


def render_summary(title: str, graph: _Graph, parameter_counts: Iterable[int] | None = None) -> str:
    """Return a graph's settings, distributions, diagram and sizes, with a model's parameter count at each level."""
    layers, depths = graph.layers, graph.depths
    settings = {field.name: getattr(graph, field.name) for field in dataclasses.fields(graph) if field.name != "trees"}
    properties: list[tuple[str, Iterable[object]]] = [
        (name, [value])
        for name, value in settings.items()
        if value not in (None, False, "none") and (name, value) != ("channels", 1)
    ]
    levels: list[tuple[str, Iterable[object]]] = [
        ("level", range(len(depths))),
        ("cell size", [2**depth for depth in depths]),
    ]
    trees = list(dict.fromkeys(layer.tree for layer in layers))
    for tree in trees:
        tree_layers = [layer for layer in layers if layer.tree is tree]
        suffix = f" ({', '.join(tree.orientations)})" * (len(trees) > 1)
        properties += [(f"tables{suffix}", [" ".join(map(str, tree.labels))])] * bool(tree.labels)
        properties.append((f"emission{suffix}", [tree.emission]))
        levels.append((f"bands in g{suffix}", [len(layer.bands) for layer in tree_layers]))
        if any(layer.context for layer in tree_layers):
            levels.append((f"inputs in f{suffix}", [len(layer.context) for layer in tree_layers]))
        levels += [(f"size of {x.name}", [layer.sizes[x.name] for layer in tree_layers]) for x in tree.labels]
    if parameter_counts is not None:
        levels.append(("parameters", [f"{count:,}" for count in parameter_counts]))
    return (
        f"<div><p><strong>{html.escape(title)}</strong></p>{_render_table(properties, 'left')}"
        '<div style="display:flex;flex-wrap:wrap;gap:1em 2em;align-items:center;margin-top:1em">'
        f"{draw_diagram(layers)}{_render_table(levels, 'right')}</div></div>"
    )
