"""A graph's labels and their dependencies, as an SVG diagram that takes the colour of the surrounding text."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from hipjax.model.labels import parent
from hipjax.model.layer import Layer

_RADIUS, _CHARACTER_WIDTH, _GAP, _MARGIN = 17, 9, 44, 14
_TITLE_Y, _PARENT_Y, _NODE_Y, _BANDS_Y, _HEIGHT = 16, 52, 142, 222, 272
_CAPTION_WIDTH, _MIN_PANEL_WIDTH = 56, 110
_ARC_HEIGHT, _ARROW_LENGTH = 64, 9


class _Node(NamedTuple):
    """An ellipse. Points are complex numbers, x + iy."""

    text: str
    centre: complex
    is_observed: bool = False

    @property
    def half_width(self) -> float:
        return _compute_half_width(self.text)

    def find_boundary(self, towards: complex) -> complex:
        direction = towards - self.centre
        return self.centre + direction / math.hypot(direction.real / self.half_width, direction.imag / _RADIUS)


def _compute_half_width(text: str) -> float:
    return max(_RADIUS, _CHARACTER_WIDTH * (len(text) + 2) / 2)


def _add_element(container: Element, tag: str, text: str | None = None, **attributes: str | float) -> None:
    values = {name.replace("_", "-"): x if isinstance(x, str) else f"{x:g}" for name, x in attributes.items()}
    SubElement(container, tag, values).text = text


def _format_point(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _draw_node(svg: Element, node: _Node) -> None:
    x, y, opacity = node.centre.real, node.centre.imag, 0.2 * node.is_observed
    _add_element(
        svg, "ellipse", cx=x, cy=y, rx=node.half_width, ry=_RADIUS, fill_opacity=opacity, stroke="currentColor"
    )
    _add_element(svg, "text", node.text, x=x, y=y + 5, font_size=15, font_style="italic")


def _draw_edge(svg: Element, source: _Node, target: _Node, is_arc: bool) -> None:
    """Draw the arrowhead as a polygon: a marker needs an id, which several diagrams on one page would repeat."""
    control = (source.centre + target.centre) / 2 - 1j * _ARC_HEIGHT * is_arc
    start, end = source.find_boundary(control), target.find_boundary(control)
    path = "M{} Q{} {}".format(*map(_format_point, (start, control, end)))
    _add_element(svg, "path", d=path, fill="none", stroke="currentColor")
    backwards = (control - end) / abs(control - end) * _ARROW_LENGTH
    corners = end, end + backwards * (1 + 0.38j), end + backwards * (1 - 0.38j)
    _add_element(svg, "polygon", points=" ".join(map(_format_point, corners)))


def _draw_tree(svg: Element, layers: Sequence[Layer], left: float) -> float:
    """Draw one tree from the x coordinate `left`, and return its width."""
    tree, has_context = layers[0].tree, any(layer.context for layer in layers)
    labels = tree.sort_labels()
    pitch = _GAP + 2 * max((_compute_half_width(parent(label.name)) for label in labels), default=_RADIUS)
    width = max(pitch * max(len(labels), 1 + has_context), _MIN_PANEL_WIDTH)

    def make_row(names: Sequence[str], y: float, is_observed: bool = False) -> list[_Node]:
        first_x = left + (width - pitch * (len(names) - 1)) / 2
        return [_Node(name, complex(first_x + pitch * index, y), is_observed) for index, name in enumerate(names)]

    names, given = [label.name for label in labels], {name for label in labels for name in label.given}
    hidden = make_row(names, _NODE_Y) + [x for x in make_row(list(map(parent, names)), _PARENT_Y) if x.text in given]
    *context, bands = make_row(["f"] * has_context + ["g"], _BANDS_Y, is_observed=True)
    nodes = {node.text: node for node in hidden}

    top = (_PARENT_Y + _NODE_Y) / 2
    plate = {"x": left, "y": top, "width": width, "height": _HEIGHT - top - 2, "rx": 8}
    _add_element(svg, "rect", None, **plate, fill="none", stroke="currentColor", stroke_opacity=0.35)
    _add_element(svg, "text", "4 children", x=left + width - 8, y=_HEIGHT - 10, text_anchor="end", opacity=0.7)
    _add_element(svg, "text", ", ".join(tree.orientations), x=left + width / 2, y=_TITLE_Y, font_weight="bold")
    for label in labels:
        for name in label.given:
            # An edge along the row bends over any node between its ends.
            is_arc = name in names and names.index(label.name) - names.index(name) > 1
            _draw_edge(svg, nodes[name], nodes[label.name], is_arc)
    for source in [*context, *(nodes[name] for name in tree.emission.label_names)]:
        _draw_edge(svg, source, bands, False)
    for node in [*hidden, *context, bands]:
        _draw_node(svg, node)
    return width


def draw_diagram(layers: Sequence[Layer]) -> str:
    """Return an SVG element that shows, for each tree, one node under its parent. Observed variables are shaded."""
    style = {"fill": "currentColor", "font-family": "sans-serif", "font-size": "12", "text-anchor": "middle"}
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "role": "img", **style})
    trees = list(dict.fromkeys(layer.tree for layer in layers))
    _add_element(svg, "title", " ".join(str(part) for tree in trees for part in (*tree.labels, tree.emission)))
    for caption, y in {"parent": _PARENT_Y, "labels": _NODE_Y, "bands": _BANDS_Y}.items():
        _add_element(svg, "text", caption, x=2, y=y + 4, text_anchor="start", opacity=0.7)
    left: float = _CAPTION_WIDTH
    for tree in trees:
        left += _draw_tree(svg, [layer for layer in layers if layer.tree is tree], left) + _MARGIN
    svg.attrib |= {"width": f"{left:g}", "height": f"{_HEIGHT}", "viewBox": f"0 0 {left:g} {_HEIGHT}"}
    return tostring(svg, encoding="unicode")
