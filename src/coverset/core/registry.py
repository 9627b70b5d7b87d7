"""Methods by name. The lists in help texts and errors are made from these."""

import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from inspect import isabstract

from coverset.core.errors import check_choice


class Registry[Method](Mapping[str, Method]):
    """The methods of one kind. `what` is that kind's name in messages.

    >>> colours = Registry[str]("colour")
    >>> colours.register("red")("#f00")
    '#f00'
    >>> colours.named("rde")
    Traceback (most recent call last):
    coverset.core.errors.CoversetError: Unknown colour 'rde'. Choose from: red.
    """

    def __init__(self, what: str) -> None:
        self._what = what
        self._methods: dict[str, Method] = {}
        self._package: str | None = None

    def filled_by(self, package: str) -> None:
        """Name the package that registers the methods. It is imported when they are first asked for."""
        self._package = package

    @property
    def _registered(self) -> dict[str, Method]:
        if self._package:
            import_module(self._package)
        return self._methods

    def register(self, name: str) -> Callable[[Method], Method]:
        """A decorator that adds a class or a function. A class must be complete, and its name new."""

        def add(method: Method) -> Method:
            if name in self._methods:
                raise TypeError(f"There is already a {self._what} called {name!r}.")
            if isabstract(method):
                missing = ", ".join(sorted(method.__abstractmethods__))  # type: ignore[attr-defined]
                raise TypeError(f"The {self._what} {name!r} must define {missing}.")
            self._methods[name] = method
            return method

        return add

    def named(self, name: str) -> Method:
        """The method that a user asked for. An unknown name raises `CoversetError`."""
        check_choice(self._what, name, self)
        return self[name]

    def __getitem__(self, name: str) -> Method:
        return self._registered[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._registered))

    def __len__(self) -> int:
        return len(self._registered)


def import_members(package: str) -> None:
    """Import each module of `package`, so that a new file's methods are registered with no other change."""
    for module in pkgutil.iter_modules(sys.modules[package].__path__):
        import_module(f"{package}.{module.name}")
