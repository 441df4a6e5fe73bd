"""The package's one exception, and where it points."""

import os
import sys
from pathlib import Path
from types import FrameType
from typing import Literal

ErrorCode = Literal["invalid_graph", "invalid_argument", "unsupported", "backend", "format", "io", "mismatch"]

_PACKAGE = f"{Path(__file__).parent}/"


class Error(RuntimeError):
    """What every failure raises. The message names the tensor or op, and the cause."""

    __module__ = "weft"

    def __init__(self, message: str, code: ErrorCode = "invalid_argument") -> None:
        super().__init__(message)
        self.code: ErrorCode = code


def caller() -> tuple[str, int]:
    """The file and line of the innermost call from outside the package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def graph_error(message: str) -> Error:
    """An error in describing a graph. Like the library's own, it starts with the caller's line."""
    file, line = caller()
    return Error(f"{Path(file).name}:{line}: {message}", "invalid_graph")


def checked_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise Error(f"{what} must be a string, not {type(value).__name__}")
    return value


def checked_path(value: object) -> str:
    path = checked_text(os.fspath(value) if isinstance(value, os.PathLike) else value, "a path")
    if "\0" in path:
        raise Error(f"the path {path!r} has a null character")
    return path
