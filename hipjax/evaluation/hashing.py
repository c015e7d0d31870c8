"""A content hash of an estimator or graph that is stable across processes.

`pickle` and `joblib.hash` identify a function or class by its name, and a file by its path, so they miss edits. This
hash covers the bytecode of the user's functions and classes, the global and closure values that they read, the
contents of every file that a string or path names, the versions of installed libraries, and the files of hipjax.
"""

import copyreg
import dis
import functools
import hashlib
import importlib
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_LIBRARY_DIRECTORIES: tuple[Path | str, ...] = (
    _PACKAGE_DIRECTORY,
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
_PICKLE_PROTOCOL = 4


def compute_content_hash(value: object) -> str:
    """Return a SHA-256 digest that changes if `value`, or any code or file that it depends on, changes.

    Raises:
        TypeError: If `value` contains an object whose state cannot be read, such as an open file.
    """
    return hashlib.sha256(_hash_package_files() + _ContentHasher().hash_value(value)).hexdigest()


def _hash_file(path: str | os.PathLike[str]) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _hash_named_files(path: Path) -> bytes:
    """Hash the file at `path` or, for a directory such as a backbone's, its files' names, sizes and times."""
    if path.is_file():
        return _hash_file(path)
    if not path.is_dir() or path.name in ("", ".."):  # "", "." and "/" are common in code, and rarely paths
        return b""
    statuses = {file.name: file.stat() for file in sorted(path.iterdir()) if file.is_file()}
    return ascii([(name, status.st_size, status.st_mtime_ns) for name, status in statuses.items()]).encode()


@functools.cache
def _hash_package_files() -> bytes:
    """The version number is not enough, since researchers edit an installed clone."""
    paths = [path for path in sorted(_PACKAGE_DIRECTORY.rglob("*")) if path.suffix in (".py", ".hip")]
    return b"".join(map(_hash_file, paths))


def _is_library_file(path: str) -> bool:
    return path.startswith("<frozen") or any(map(Path(path).is_relative_to, _LIBRARY_DIRECTORIES))


def _is_library_module(name: str | None) -> bool:
    if (name or "").partition(".")[0] in sys.stdlib_module_names:
        return True
    # `__main__` has a library's file when IPython or a console script runs the user's code.
    return name != "__main__" and _is_library_file(getattr(sys.modules.get(name or ""), "__file__", None) or "")


def _get_library_version(module_name: str) -> str:
    return str(getattr(sys.modules.get(module_name.partition(".")[0]), "__version__", ""))


def _iterate_code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_code_objects(constant)


def _find_references(function: types.FunctionType) -> dict[str, object]:
    """Return the global values that `function` may read, including attributes of the user's own modules."""
    code_objects = list(_iterate_code_objects(function.__code__))
    names = sorted({name for code in code_objects for name in code.co_names})
    references: dict[str, object] = {}
    for instruction in (instruction for code in code_objects for instruction in dis.get_instructions(code)):
        name = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            references[name] = function.__globals__[name]
        elif instruction.opname == "IMPORT_NAME":
            references[f"import {name}"] = _import_module(name, function.__globals__.get("__package__"))
    pending = list(references.values())
    while pending:
        module = pending.pop()
        if isinstance(module, types.ModuleType) and not _is_library_module(module.__name__):
            for name in names:
                if name in vars(module) and (key := f"{module.__name__}.{name}") not in references:
                    references[key] = vars(module)[name]
                    pending.append(references[key])
    return references


def _import_module(name: str, package: str | None) -> types.ModuleType | None:
    for candidate in (name, f".{name}") if package else (name,):
        try:
            return importlib.import_module(candidate, package)
        except ImportError, ValueError:
            continue
    return None


def _describe_function(function: types.FunctionType) -> tuple[object, ...]:
    # `functools.wraps` copies `__module__`, so only the code object identifies the author.
    if _is_library_file(function.__code__.co_filename):
        module_name = function.__globals__.get("__name__", "")
        identity = module_name, _get_library_version(module_name), function.__code__.co_qualname, function.__qualname__
        if _is_library_module(function.__module__) and "<locals>" not in function.__qualname__:
            return identity
        body: object = identity
    else:
        body = function.__code__, _find_references(function)
    # Comparing with an empty cell avoids the ValueError that reading one raises.
    closure = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    return body, closure, function.__defaults__, function.__kwdefaults__


def _describe_class(cls: type) -> tuple[object, ...]:
    if _is_library_module(cls.__module__):
        return cls.__module__, _get_library_version(cls.__module__), cls.__qualname__
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if not name.startswith(("__", "_abc_")) or (isinstance(value, types.FunctionType) and "annotate" not in name)
    }
    return cls.__qualname__, cls.__bases__, attributes


def _describe_instance(instance: object) -> tuple[object, ...]:
    """Return the state that pickle would store, without the values of cached properties."""
    reducer = copyreg.dispatch_table.get(type(instance))
    reduction = reducer(instance) if reducer else instance.__reduce_ex__(_PICKLE_PROTOCOL)
    if isinstance(reduction, str):
        return (reduction,)
    constructor, arguments, state, list_items, dict_items = (*reduction, None, None, None)[:5]
    if isinstance(state, dict):
        state = {
            name: value
            for name, value in state.items()
            if not isinstance(getattr(type(instance), str(name), None), functools.cached_property)
        }
    return constructor, arguments, state, list(list_items or ()), list(dict_items or ())


def _describe_value(value: object) -> tuple[object, ...]:
    """Return the parts that determine a composite value."""
    match value:
        case list() | tuple() if type(value) in (list, tuple):
            return tuple(value)
        case Mapping() if type(value) in (dict, types.MappingProxyType):
            return tuple(value.items())
        case np.ndarray() | jax.Array() if isinstance(value.dtype, np.dtype):
            array = np.asarray(value)
            return str(array.dtype), array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()
        case jax.Array():
            return (jax.random.key_data(value),)
        case types.CodeType():
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        case types.FunctionType():
            return _describe_function(value)
        case types.MethodType():
            return value.__func__, value.__self__
        case types.ModuleType():
            return value.__name__, _get_library_version(value.__name__)
        case type():
            return _describe_class(value)
        case property():
            return (value.fget,)
        case functools.cached_property():
            return (value.func,)
        case _ if hasattr(value, "__wrapped__"):  # jax.jit, functools.cache, staticmethod, classmethod
            return (value.__wrapped__,)
    return _describe_instance(value)


class _ContentHasher:
    def __init__(self) -> None:
        # Keyed by id. Each entry also holds its value, so that the id cannot be reused.
        self._digests: dict[int, tuple[object, bytes]] = {}

    def hash_value(self, value: object) -> bytes:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, b"cycle"
            digest = hashlib.sha256(type(value).__name__.encode() + self._serialise_value(value)).digest()
            self._digests[id(value)] = value, digest
        return self._digests[id(value)][1]

    def _serialise_value(self, value: object) -> bytes:
        match value:
            case bytes():
                return value
            case str() | os.PathLike():
                return ascii(os.fspath(value)).encode() + _hash_named_files(Path(value))
            case None | int() | float() | complex() | types.EllipsisType():
                return repr(value).encode()
            case set() | frozenset():
                return b"".join(sorted(map(self.hash_value, value)))
        return b"".join(map(self.hash_value, _describe_value(value)))
