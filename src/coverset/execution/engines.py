"""Where the chunks of a job run: in this process, or on an `Engine` such as Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

Chunk = Sequence[int]


class Engine(Protocol):
    """Runs chunks in other processes."""

    def run[Result](
        self, work: Callable[[Chunk], Result], chunks: list[Chunk]
    ) -> Iterator[tuple[int, Result]]:
        """Each chunk's number and result, in any order."""


_default: ContextVar[Engine | None] = ContextVar("default engine", default=None)


@contextmanager
def default_engine(engine: Engine) -> Iterator[None]:
    """Within this block, and in this thread alone, calls that are given no engine use this one."""
    token = _default.set(engine)
    try:
        yield
    finally:
        _default.reset(token)


def engine_or_default(engine: Engine | None) -> Engine | None:
    """Public calls ask this once, and pass the answer down. None stands for this process."""
    return engine or _default.get()
