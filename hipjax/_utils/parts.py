"""The base class of every extension point, and the registry through which files name their parts."""

import abc
import collections
import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn, Self

type Settings = dict[str, Any]  # JSON values

_BUILT_IN_CLASSES: dict[str, list[type["Part"]]] = collections.defaultdict(list)
# Keyed by class name and then by module, so that running a notebook cell again replaces its class.
_USER_CLASSES: dict[str, dict[str, type["Part"]]] = collections.defaultdict(dict)


class MissingMethodError(NotImplementedError, ValueError):
    """A task needs an optional method that a part does not implement."""


class MissingClassError(ValueError):
    """A file names a user's part whose class is not defined in this process."""


def _convert_lists_to_tuples(value: object) -> object:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


class Part(abc.ABC):
    """A frozen, hashable specification that a file can name. Defining a subclass registers it.

    A built-in part passes its stored name, as in `class Patch(Context, kind="Patch")`. The name is not inherited:
    any other class is stored as `module:ClassName`, so that a subclass never loads as its base.
    """

    # For a method, the optional ones that assume its implementation. A subclass that overrides the method does not
    # inherit those, just as overriding `__eq__` removes `__hash__`.
    dependent_methods: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    _kind: ClassVar[str]
    _extension_point: ClassVar[type["Part"]]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if Part in cls.__bases__:
            cls._extension_point = cls
            return
        cls._kind = kind or f"{cls.__module__}:{cls.__name__}"
        if kind:
            _BUILT_IN_CLASSES[kind].append(cls)
        else:
            _USER_CLASSES[cls.__name__][cls.__module__] = cls

        def get_owner_index(method: str) -> int:
            return next(index for index, base in enumerate(cls.__mro__) if method in vars(base))

        for method, dependents in cls.dependent_methods.items():
            for dependent in dependents:
                if get_owner_index(method) < get_owner_index(dependent):
                    setattr(cls, dependent, getattr(cls._extension_point, dependent))

    def implements(self, method: str) -> bool:
        """Return whether this part overrides the optional `method` of its extension point."""
        return getattr(type(self), method) is not getattr(self._extension_point, method)

    def raise_missing_method(self, method: str, task: str) -> NoReturn:
        """Raise the error that names this part, the optional `method`, and the `task` that needs it."""
        role = self._extension_point.__name__.lower()
        raise MissingMethodError(f"{task} needs the method {method}, which the {role} {type(self).__name__} lacks")

    def require_method(self, method: str, task: str) -> None:
        """Raise `MissingMethodError` unless this part implements `method`."""
        if not self.implements(method):
            self.raise_missing_method(method, task)

    def get_settings(self) -> Settings:
        """Return the keyword arguments that rebuild this part, as JSON values. By default, its dataclass fields."""
        if not dataclasses.is_dataclass(self):
            return {}
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}

    def get_subclass_settings(self, base: type) -> Settings:
        """Return the fields that this part's class adds to `base`, a built-in part that spells out its own keys."""
        base_fields = base.__dataclass_fields__  # type: ignore[attr-defined]
        return {key: value for key, value in Part.get_settings(self).items() if key not in base_fields}

    def check_value_semantics(self) -> None:
        """Raise `TypeError` unless equal settings give equal parts. Compiled programs are cached by that equality."""
        name = type(self).__name__
        if not dataclasses.is_dataclass(self) or type(self).__hash__ is None:
            raise TypeError(f"{name} must be decorated with @dataclasses.dataclass(frozen=True)")
        field_names = {field.name for field in dataclasses.fields(self)}
        if extra := [key for key in vars(self) if key not in field_names and not hasattr(type(self), key)]:
            raise TypeError(f"{name} has the attributes {extra}, which must be fields of a frozen dataclass")
        try:
            hash(self)
        except TypeError as error:
            raise TypeError(f"the fields of {name} must be hashable, such as numbers and tuples: {error}") from None

    def to_settings(self) -> Settings:
        """Return `get_settings` together with this part's stored name, under the key `kind`."""
        settings = self.get_settings()
        if "kind" in settings:
            raise ValueError(f"{type(self).__name__} cannot be saved: the field name 'kind' is reserved")
        try:
            json.dumps(settings)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__} cannot be saved: its fields must be JSON values: {error}") from None
        return {"kind": self._kind, **settings}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Rebuild a part from `to_settings`. No module is imported.

        Raises:
            MissingClassError: If no subclass of this class has the stored name, or several have.
        """
        module, _, name = settings["kind"].rpartition(":")
        defined = _USER_CLASSES[name].values() if module else _BUILT_IN_CLASSES[name]
        candidates = [candidate for candidate in defined if issubclass(candidate, cls)]
        # A class that has moved, as from a notebook to a module, is found by its name alone.
        candidates = [candidate for candidate in candidates if candidate.__module__ == module] or candidates
        if len(candidates) != 1:
            problem = "is defined in several other modules" if candidates else "is not defined"
            raise MissingClassError(
                f"the {cls.__name__.lower()} class {name} (from {module or 'a newer hipjax'}) {problem}; "
                "define or import it before loading"
            )
        constructor: Callable[..., Self] = candidates[0]
        return constructor(**{key: _convert_lists_to_tuples(x) for key, x in settings.items() if key != "kind"})
