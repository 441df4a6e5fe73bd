"""The package's one exception, and where it points."""

import os
import re
import sys
import threading
from pathlib import Path
from types import CodeType, FrameType
from typing import Literal

ErrorCode = Literal[
    "invalid_graph", "invalid_argument", "unsupported", "backend", "format", "io", "mismatch", "out_of_memory"
]

_PACKAGE = f"{Path(__file__).parent}/"

# Those of core/printable.hpp, and surrogates, which stand for bytes that are not UTF-8.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with its control characters escaped."""
    return _CONTROLS.sub(lambda it: (r"\x{:02x}" if it[0].isascii() else r"\u{:04x}").format(ord(it[0])), text)


class Error(RuntimeError):
    """What every failure raises. The message names the tensor or op, and the cause."""

    __module__ = "weft"

    def __init__(self, message: str, code: ErrorCode = "invalid_argument") -> None:
        # Only a compiler's log, and details that are indented, start lines of their own.
        lines = re.split(r"\n" if code == "backend" else r"\n(?=  )", message)
        super().__init__("\n".join(map(printable, lines)))
        self.code: ErrorCode = code


class HostMemoryError(Error, MemoryError):
    """An `Error` with the code "out_of_memory"."""


_pending = threading.local()  # the exception from a custom op that the thread's native call is about to report


def keep_cause(cause: BaseException) -> str:
    """Returns the text that stands for `cause` in the library's message."""
    summary = str(cause).strip().partition("\n")[0]
    text = printable(summary if isinstance(cause, Error) else f"{type(cause).__name__}: {summary}".removesuffix(": "))
    _pending.cause = text, cause
    return text


def make_error(message: str, code: ErrorCode) -> BaseException:
    """The extension module raises what this returns."""
    error = (HostMemoryError if code == "out_of_memory" else Error)(message, code)
    text, cause = vars(_pending).pop("cause", ("", None))
    if isinstance(cause, BaseException) and text in message:
        if not isinstance(cause, Exception):  # such as KeyboardInterrupt
            return cause
        error.__cause__ = cause
    return error


def is_own(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def caller() -> tuple[str, int]:
    """The file and line of the innermost call from outside the package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and is_own(frame.f_code):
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
