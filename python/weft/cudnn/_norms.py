"""The norms. A statistic that a phase lacks is None."""

from collections.abc import Callable, Sequence
from typing import Any

from weft.cudnn._enums import norm_forward_phase as Phase
from weft.cudnn._recorder import NOT_SET, Recorder
from weft.cudnn._tensor import tensor as Tensor

_GRADIENTS = ("DX", "DSCALE", "DBIAS")
_STATISTICS = ("MEAN", "INV_VARIANCE")


def _forward(op: str, statistics: Sequence[str] = _STATISTICS) -> Callable[..., list[Any]]:
    def method(
        self: Recorder,
        norm_forward_phase: Phase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        epsilon: Tensor | None = None,
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        ports = ["Y", *(port if norm_forward_phase == Phase.TRAINING else None for port in statistics)]
        fields = {"x": input, "scale": scale, "bias": bias, "epsilon": epsilon, "forward_phase": norm_forward_phase}
        return self._add(op, name, compute_data_type, ports, **fields)

    return method


def _backward(op: str) -> Callable[..., list[Tensor]]:
    def method(
        self: Recorder,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor | None = None,
        inv_variance: Tensor | None = None,
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        fields = {"dy": grad, "x": input, "scale": scale, "mean": mean, "inv_variance": inv_variance}
        return self._add(op, name, compute_data_type, _GRADIENTS, **fields)

    return method


class Norms(Recorder):
    layernorm = _forward("layernorm")
    adalayernorm = _forward("adalayernorm")
    instancenorm = _forward("instancenorm")
    rmsnorm = _forward("rmsnorm", ["INV_VARIANCE"])
    layernorm_backward = _backward("layernorm_backward")
    adalayernorm_backward = _backward("adalayernorm_backward")
    instancenorm_backward = _backward("instancenorm_backward")

    def rmsnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        inv_variance: Tensor,
        has_dbias: bool,
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        ports = ["DX", "DSCALE", "DBIAS" if has_dbias else None]
        fields = {"dy": grad, "x": input, "scale": scale, "inv_variance": inv_variance}
        dx, dscale, dbias = self._add("rmsnorm_backward", name, compute_data_type, ports, **fields)
        # As the frontend spells them, for this op alone.
        return [dx, dscale.set_name(f"{name}::Dscale"), dbias and dbias.set_name(f"{name}::Dbias")]

    def batchnorm(
        self,
        input: Tensor,
        scale: Tensor,
        bias: Tensor,
        in_running_mean: Tensor | None,
        in_running_var: Tensor | None,
        epsilon: Tensor,
        momentum: Tensor | None,
        peer_stats: Sequence[Tensor] = (),
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        ports = [
            "Y",
            *_STATISTICS,
            *(port if in_running_mean else None for port in ("NEXT_RUNNING_MEAN", "NEXT_RUNNING_VAR")),
        ]
        running = {"running_mean": in_running_mean, "running_var": in_running_var, "momentum": momentum}
        fields = {"x": input, "scale": scale, "bias": bias, "epsilon": epsilon, "peers": len(peer_stats), **running}
        return self._add("batchnorm", name, compute_data_type, ports, **fields)

    def batchnorm_inference(
        self,
        input: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> Tensor:
        fields = {"x": input, "mean": mean, "inv_variance": inv_variance, "scale": scale, "bias": bias}
        return self._one("batchnorm_inference", name, compute_data_type, "Y", **fields)

    def batchnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        peer_stats: Sequence[Tensor] = (),
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        fields = {"dy": grad, "x": input, "scale": scale, "mean": mean, "inv_variance": inv_variance}
        return self._add("batchnorm_backward", name, compute_data_type, _GRADIENTS, peers=len(peer_stats), **fields)

    def genstats(self, input: Tensor, compute_data_type: object = NOT_SET, name: str = "") -> list[Tensor]:
        return self._add("genstats", name, compute_data_type, ["SUM", "SQ_SUM"], x=input)
