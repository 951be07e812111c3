"""What stands in the way of a conversion, gathered so that it can be told all at once."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dualfit.errors import DataError, FileError, SettingError

MAX_SHOWN = 20
_SEE_DOCS = "docs/porting.md lists what converts."


class Obstacle(NamedTuple):
    """A part of a model that has no equivalent."""

    part: str  # such as "layer 'dense'"
    cause: str  # with what to do


class UnconvertibleError(SettingError):
    """Some parts of a model have no equivalent. `obstacles` lists them."""

    def __init__(self, obstacles: Sequence[Obstacle]) -> None:
        super().__init__(obstacles)
        self.obstacles = list(obstacles)

    def __str__(self) -> str:
        lines = [f"{part}: {cause.rstrip('.')}." for part, cause in self.obstacles[:MAX_SHOWN]]
        if len(self.obstacles) == 1:
            return f"Cannot convert {lines[0]} {_SEE_DOCS}"
        lines += ["and so on."] if len(self.obstacles) > MAX_SHOWN else []
        listed = "".join(f"\n- {line}" for line in lines)
        return f"Cannot convert {len(self.obstacles)} parts:{listed}\n{_SEE_DOCS}"


class UnconvertibleFileError(UnconvertibleError, FileError):
    """The same, of a model in a file."""


class RunError(SettingError):
    """A module's own forward failed on some inputs."""


def unconvertible(part: str, cause: str) -> UnconvertibleError:
    """Return the error for one part."""
    return UnconvertibleError([Obstacle(part, cause)])


class Obstacles:
    """Those found so far."""

    def __init__(self) -> None:
        self.found: list[Obstacle] = []

    def add(self, part: str, cause: str) -> None:
        """Note one."""
        if Obstacle(part, cause) not in self.found:
            self.found.append(Obstacle(part, cause))

    @contextlib.contextmanager
    def at(self, part: str) -> Iterator[None]:
        """Note the refusal, if any, of some work on a part; and go on after it."""
        try:
            yield
        except UnconvertibleError as error:
            for obstacle in error.obstacles:
                self.add(*obstacle)
        except (SettingError, DataError) as error:
            self.add(part, str(error))

    def refuse(self) -> None:
        """Raise, if there are any."""
        if self.found:
            raise UnconvertibleError(self.found)
