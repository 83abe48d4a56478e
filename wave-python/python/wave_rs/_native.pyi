from collections.abc import Mapping
from os import PathLike
from typing import Any, Protocol, SupportsFloat, TypeAlias, final

__all__ = ["Bundle", "Error", "Kernel", "Launch", "command"]

class _Tensor(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...

_Arguments: TypeAlias = Mapping[str, _Tensor | SupportsFloat | None]

class Error(Exception):
    """Why a kernel could not be compiled or launched."""

@final
class Kernel:
    """A kernel of the library, with the settings, sizes and constraints that `wave run --set` takes."""

    def __new__(cls, name: str, settings: Mapping[str, str | float | bool | None] | None = None) -> Kernel: ...
    def __call__(
        self, arguments: _Arguments, *, stream: int | None = None, target: str | None = None, check: bool = False
    ) -> None: ...
    def bind(self, arguments: _Arguments, *, stream: int | None = None, target: str | None = None) -> Launch: ...
    def _parameters(self) -> list[tuple[str, str, list[str] | None, bool]]: ...
    def _output_shapes(self, shapes: dict[str, list[int]], scalars: dict[str, float]) -> list[list[int]]: ...

@final
class Launch:
    """A compiled kernel with its arguments. Each call queues it once more."""

    def __call__(self) -> None: ...

@final
class Bundle:
    """A file of kernels that were compiled earlier. Trust it as you would an extension module."""

    def __new__(cls, path: str | PathLike[str]) -> Bundle: ...
    def names(self) -> list[str]: ...
    def kernel(self, name: str) -> Kernel: ...

def command(arguments: list[str]) -> int: ...
