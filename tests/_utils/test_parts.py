import dataclasses
import json

import pytest

from hipjax._utils.parts import MissingClassError, MissingMethodError, Part


class Shape(Part):
    dependent_methods = {"compute_area": ("compute_volume",)}  # noqa: RUF012

    def compute_area(self):
        return 0

    def compute_volume(self):
        self.raise_missing_method("compute_volume", "extrusion")


@dataclasses.dataclass(frozen=True)
class Square(Shape, kind="Square"):
    sides: tuple = (1, 1)

    def compute_area(self):
        return 1

    def compute_volume(self):
        return 1


def round_trip(part):
    return Shape.from_settings(json.loads(json.dumps(part.to_settings())))


def test_subclass_does_not_load_as_its_base():
    subclass = type("Square", (Square,), {})
    assert round_trip(subclass((2, 3))) == subclass((2, 3)) != Square((2, 3))
    assert round_trip(Square((2, 3))) == Square((2, 3))


def test_latest_definition_is_loaded_even_from_another_module():
    settings = type("Tile", (Square,), {})().to_settings()
    latest = type("Tile", (Square,), {})
    assert type(Shape.from_settings(settings)) is latest
    assert type(Shape.from_settings(settings | {"kind": "__main__:Tile"})) is latest
    type("Tile", (Square,), {"__module__": "other"})
    assert type(Shape.from_settings(settings)) is latest
    with pytest.raises(MissingClassError, match="several"):
        Shape.from_settings(settings | {"kind": "__main__:Tile"})


def test_missing_class_is_named():
    with pytest.raises(MissingClassError, match=r"shape class Circle \(from geometry\) is not defined"):
        Shape.from_settings({"kind": "geometry:Circle"})


def test_overriding_a_method_removes_the_inherited_ones_that_depend_on_it():
    assert type("Renamed", (Square,), {})().implements("compute_volume")
    changed = type("Changed", (Square,), {"compute_area": lambda self: 2})()
    assert not changed.implements("compute_volume")
    with pytest.raises(MissingMethodError, match="extrusion needs the method compute_volume, which the shape Changed"):
        changed.compute_volume()


def test_state_outside_hashable_fields_is_refused():
    class Stateful(Square):
        def __init__(self):
            self.radius = 2

    Square().check_value_semantics()
    for part, message in [(Stateful(), "radius"), (Square([1]), "hashable"), (type("Bare", (Shape,), {})(), "frozen")]:
        with pytest.raises(TypeError, match=message):
            part.check_value_semantics()
