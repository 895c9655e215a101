"""`dataclass`, `field` and `replace`, at next to no cost at import.

The standard ones import `inspect` and compile methods for each class: with our hundred classes,
a quarter of an agent's start. Here all classes share their methods. That a frozen class is never
assigned to is left to mypy, and fields are not inherited.
"""

from typing import TYPE_CHECKING

__all__ = ["dataclass", "field", "replace"]

if TYPE_CHECKING:
    from dataclasses import dataclass, field, replace
else:

    class field:
        def __init__(self, *, default_factory):
            self.make = default_factory

    def dataclass(cls=None, *, frozen=False):
        def make(cls):
            cls.__init__ = _initialiser(cls)
            cls.__eq__, cls.__repr__, cls.__hash__ = _equals, _shown, _hash if frozen else None
            return cls

        return make(cls) if cls else make

    def replace(value, /, **changes):
        return type(value)(**{**_fields(value), **changes})

    def _initialiser(cls):
        names = cls.__fields__ = getattr(cls, "__annotations__", {})
        cls.__match_args__ = tuple(names)
        defaults = {name: vars(cls).get(name) for name in names}
        required = {name for name in names if name not in vars(cls)}
        made = [(name, each.make) for name, each in defaults.items() if isinstance(each, field)]
        check = vars(cls).get("__post_init__")

        def initialise(self, /, *positional, **named):
            given = dict(zip(names, positional), **named)
            values = {**defaults, **given}
            is_each_once = len(given) == len(positional) + len(named)
            if not (is_each_once and len(values) == len(names) and given.keys() >= required):
                raise TypeError(f"{cls.__name__} takes {', '.join(names)}, not {', '.join(given)}")
            for name, make in made:
                if name not in given:
                    values[name] = make()
            self.__dict__ = values
            if check:
                check(self)

        return initialise


def _fields(value: object) -> "dict[str, object]":
    return {name: getattr(value, name) for name in vars(type(value))["__match_args__"]}


def _equals(value: object, other: object) -> bool:
    return type(value) is type(other) and _fields(value) == _fields(other)


def _hash(value: object) -> int:
    return hash(tuple(_fields(value).values()))


def _shown(value: object) -> str:
    fields = ", ".join(f"{name}={field!r}" for name, field in _fields(value).items())
    return f"{type(value).__name__}({fields})"
