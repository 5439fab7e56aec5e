"""What to compile and how. The options become the flags of the `ropt` command, so that both accept the same."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from . import _native, _progress

PathLike = str | os.PathLike[str]


class CompileWarning(UserWarning):
    """A warning or a remark of the compiler."""


class Options(TypedDict, total=False):
    """The options of `ropt.load`, whose docstring explains them."""

    threads: int | None
    fast_math: bool
    strict_math: bool
    entry: str | None
    shapes: Sequence[str]
    sizes: Mapping[str, int | str]
    weights: Sequence[int | str]
    libraries: Sequence[PathLike]
    schedules: PathLike | None
    reference: bool
    simulate: bool
    remarks: bool
    arguments: Sequence[str | float]
    global_size: Sequence[int]
    local_size: Sequence[int]
    link: Sequence[PathLike]
    cache: bool
    progress: bool | None


_FLAG_NAMES = {"shapes": "shape", "sizes": "size", "libraries": "library", "arguments": "arg"}
_PATHS = {"libraries", "schedules", "link"}


def _flags(name: str, value: Any) -> list[str]:
    flag = "--" + _FLAG_NAMES.get(name, name).replace("_", "-")
    if name == "cache":
        return [] if value else ["--no-cache"]
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={key}={spec}" for key, spec in value.items()]
    values: Sequence[Any] = [value] if isinstance(value, str | int | os.PathLike) else value
    return [f"{flag}={os.path.abspath(item) if name in _PATHS else item}" for item in values]


@dataclass(frozen=True)
class Source:
    # The absolute path, or the name for messages if there are contents.
    file: str
    contents: bytes | None
    flags: tuple[str, ...]
    progress: bool | None

    @staticmethod
    def of(file: str, contents: bytes | None, target: str, options: Options) -> "Source":
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"there is no option {min(unknown)!r}; choose from {', '.join(Options.__annotations__)}")
        flags = [flag for name, value in options.items() if name != "progress" for flag in _flags(name, value)]
        return Source(file, contents, (f"--target={target}", *flags), options.get("progress"))

    @property
    def family(self) -> str:
        """The target without its processor."""
        return self.flags[0].removeprefix("--target=").partition(":")[0]

    def with_schedules(self, path: PathLike | None) -> "Source":
        others = [flag for flag in self.flags if not flag.startswith("--schedules=")]
        return replace(self, flags=(*others, *_flags("schedules", path)))

    def compile(self) -> _native.Kernel:
        with _progress.shown(self.progress) as report:
            kernel, messages = _native.compile([*self.flags, "--", self.file], self.contents, report)
        for message in messages:
            warnings.warn(message, CompileWarning, stacklevel=3)
        return kernel

    def execute(self, command: str, *flags: str) -> None:
        with _progress.shown(self.progress) as report:
            _native.execute([command, *flags, *self.flags, "--", self.file], self.contents, report)
