"""The ways in which a model can fail to import."""

import weft


class UnsupportedError(weft.Error):
    """A valid model that needs what Weft lacks. `reasons` names each op, mode of an op and type."""

    def __init__(self, *reasons: str) -> None:
        self.reasons = tuple(sorted(set(reasons)))
        super().__init__(f"the model needs what Weft lacks: {'; '.join(self.reasons)}", "unsupported")

    def __reduce__(self) -> tuple[type["UnsupportedError"], tuple[str, ...]]:
        return type(self), self.reasons


class LimitError(UnsupportedError):
    """What the model needs only at some sizes, or in a branch. Other inputs may run."""


def invalid_model(message: str) -> weft.Error:
    return weft.Error(message, "invalid_graph")


def invalid_argument(message: str) -> weft.Error:
    return weft.Error(message, "invalid_argument")
