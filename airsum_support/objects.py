"""A Python object can stand in a setting wherever ``module:function`` can.

Settings stay text. The object is kept in this process under a reference such as
``<object 3f2a91c4>:Net``, and is handed to our own child processes over their private pipe. This is
the only place where anything is unpickled, and those bytes never come from a file or a network.
"""

import dis
import functools
import hashlib
import re
import secrets
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from airsum_support.errors import InputError
from airsum_support.packages import PACKAGES

_REFERENCE = re.compile(r"<object [0-9a-f]{8}>:\w+", re.ASCII)
_CONSTANTS = str, bytes, int, float, complex, type(None)

_objects: dict[str, Any] = {}
_received: dict[str, bytes] = {}


def refer(value: Any) -> str:
    """Return text as it is, and for any other object a new reference to it."""
    if isinstance(value, str):
        return value
    name = getattr(value.func if isinstance(value, functools.partial) else value, "__name__", None)
    name = re.sub(r"\W", "", name if isinstance(name, str) else type(value).__name__, flags=re.A)
    reference = f"<object {secrets.token_hex(4)}>:{name if name.isidentifier() else 'object'}"
    _objects[reference] = value
    return reference


def is_object(value: object) -> bool:
    """Say whether a setting's value is a reference that `refer` made, in any process."""
    return isinstance(value, str) and bool(_REFERENCE.fullmatch(value))


def name_of(reference: str) -> str:
    return reference.rpartition(":")[2]


def resolve(reference: str) -> Any:
    """Return the object behind a reference, or raise ``InputError`` if this process lacks it."""
    if reference not in _objects:
        if reference not in _received:
            raise InputError(
                f"{name_of(reference)} was a Python object, which no file can hold. Give it again "
                'from Python, or put it in a module and name it as "module:function".'
            )
        import cloudpickle

        try:
            _objects[reference] = cloudpickle.loads(_received[reference])
        except Exception as error:
            raise _immovable(reference, error) from error
    return _objects[reference]


def pack(message: bytes) -> dict[str, bytes]:
    """Serialize each object that a message refers to, for a child process of our own."""
    known = _objects.keys() | _received.keys()
    named = known & set(_REFERENCE.findall(message.decode("latin-1"))) if known else ()
    return {reference: _received.get(reference) or _dumps(reference) for reference in named}


def unpack(packed: dict[str, bytes]) -> None:
    """Take what our parent process has packed. Each object is rebuilt when it is first used."""
    _received.update(packed)


def _dumps(reference: str) -> bytes:
    import cloudpickle

    # The child must get the code that runs here, and not what the user's files say by now.
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and name not in already and _is_users(name)
        if vars(module).get("__name__") == name
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(_objects[reference]))
    except Exception as error:
        raise _immovable(reference, error) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _immovable(reference: str, error: Exception) -> InputError:
    return InputError(
        f"{name_of(reference)} cannot be copied to another process: {type(error).__name__}: "
        f"{error}. Give a function that makes it, and that opens any files or connections itself."
    )


def is_installed(file: str) -> bool:
    """Say whether a module's file belongs to Python or to a library, and so not to the user."""
    return "-packages" in file or file.startswith(_standard_library())


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


def _is_users(module_name: str) -> bool:
    """A module that is not loaded counts as the user's, since its code came with an object."""
    if module_name.partition(".")[0] in PACKAGES:
        return False
    if module_name == "__main__" or (module := sys.modules.get(module_name)) is None:
        return True
    file = getattr(module, "__dict__", {}).get("__file__")
    is_source = isinstance(file, str) and file.endswith(".py") and not is_installed(file)
    return is_source and Path(str(file)).is_absolute()


def code_digest(reference: str) -> str:
    """Return a digest of the user's code behind an object, and of the constants that it names.

    It is the same in every process of one Python version. Arrays and lists are not part of it,
    since they hold data, or a log that grows as the code runs.
    """
    return hashlib.sha256("\n".join(_describe(resolve(reference), set())).encode()).hexdigest()


def _describe(thing: Any, seen: set[int]) -> Iterator[str]:
    parts: list[Any] = []
    if isinstance(thing, _CONSTANTS):
        yield repr(thing)
    elif isinstance(thing, frozenset):
        yield from sorted(map(repr, thing))
    elif isinstance(thing, tuple):
        parts = list(thing)
    elif isinstance(thing, CodeType):
        parts = [thing.co_code, thing.co_names, thing.co_consts]
    elif isinstance(thing, functools.partial):
        parts = [thing.func, thing.args, *sorted(thing.keywords.items())]
    elif isinstance(thing, MethodType | staticmethod | classmethod):
        parts = [thing.__func__, getattr(thing, "__self__", None)]
    elif not (id(thing) in seen or isinstance(thing, ModuleType)):
        seen.add(id(thing))
        parts = _members(thing)
    for part in parts:
        yield from _describe(part, seen)


def _members(thing: Any) -> list[Any]:
    """List what decides how a function, a class or an instance behaves."""
    if isinstance(thing, dict):
        return [type(thing), *thing.items()]
    named = isinstance(thing, FunctionType | type)
    if named and not _is_users(str(thing.__module__)):
        return [thing.__name__]
    if isinstance(thing, FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        used = [thing.__globals__.get(name) for name in sorted(_global_names(thing.__code__))]
        keywords = sorted((thing.__kwdefaults__ or {}).items())
        return [thing.__code__, thing.__defaults__, *keywords, *cells, *used]
    # torch sets `training` on a module whenever it is evaluated, and keeps layers in `_modules`.
    own = sorted(
        (name, value)
        for name, value in getattr(thing, "__dict__", {}).items()
        if name != "training"
        if name == "_modules" or isinstance(value, FunctionType) or not name.startswith("_")
    )
    return [*thing.__bases__, *own] if named else [type(thing), *own]


def _global_names(code: CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = (_global_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return own.union(*inner)
