"""Fill dataclasses from JSON or TOML tables, naming the key at fault."""

import dataclasses
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

from crowdzoo._util.text import advice
from crowdzoo.errors import CrowdzooError

_SINGULARS = {int: "a whole number", float: "a number", str: "text in quotes", bool: "true or false"}
_PLURALS = {int: "whole numbers", float: "numbers", str: "texts"}


def read_record[Record](kind: type[Record], table: Mapping[str, Any], where: str) -> Record:
    hints = typing.get_type_hints(kind)
    values = {}
    for key, value in table.items():
        if key not in hints:
            raise CrowdzooError(f"{where}: unknown setting {key!r}. {advice(key, hints)}")
        values[key] = _convert(hints[key], value, f"{where}: {key}")
    required = (f.name for f in dataclasses.fields(kind) if f.default is f.default_factory)  # type: ignore[arg-type]
    if missing := [name for name in required if name not in values]:
        raise CrowdzooError(f"{where}: {missing[0]!r} is missing")
    try:
        return kind(**values)
    except (TypeError, ValueError) as error:
        raise CrowdzooError(f"{where}: {error}") from error


def _convert(hint: Any, value: Any, where: str) -> Any:
    if isinstance(hint, typing.TypeAliasType):
        hint = hint.__value__
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        for option in options:
            try:
                return _convert(option, value, where)
            except CrowdzooError:
                continue
    elif origin is Literal:
        if value in options:
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple) and (options[-1] is ... or len(value) == len(options)):
            return tuple(_convert(options[0], item, where) for item in value)
    elif origin is dict and options[1] is not Any:
        if isinstance(value, Mapping):
            return {key: _convert(options[1], item, f"{where}: {key}") for key, item in value.items()}
    elif isinstance(hint, type) and dataclasses.is_dataclass(hint):
        if isinstance(value, Mapping):
            return read_record(hint, value, f"{where} {value['name']!r}" if "name" in value else where)
    elif type(value) is (origin or hint):
        return value
    elif hint is float and type(value) is int and value.bit_length() < 1024:
        return float(value)
    elif hint is int and type(value) is float and value.is_integer():
        return int(value)
    raise CrowdzooError(f"{where} is {value!r}, but must be {_in_words(hint)}")


def _in_words(hint: Any) -> str:
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(_in_words(option) for option in options if option is not types.NoneType)
    if origin is Literal:
        return " or ".join(map(repr, options))
    if origin is tuple:
        many = _PLURALS.get(options[0], "values" if typing.get_origin(options[0]) is Literal else "tables")
        return f"a list of {many}" if options[-1] is ... else f"a list of {len(options)} {many}"
    return _SINGULARS.get(hint, "a table")
