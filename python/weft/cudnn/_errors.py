"""The frontend's error codes as its exceptions."""

from typing import NoReturn

# Positions in error_code_t.
_BAD_ARGUMENT = {1, 2, 3, 4}
_NOT_SUPPORTED = {5, 6, 8, 9}


class cudnnGraphNotSupportedError(Exception):
    """The graph has a setting that cannot be honoured, or would be far slower than a fused kernel."""


def fail(code: int, message: str) -> NoReturn:
    """The extension module calls this."""
    if code in _NOT_SUPPORTED:
        raise cudnnGraphNotSupportedError(message)
    raise (ValueError if code in _BAD_ARGUMENT else RuntimeError)(message)
