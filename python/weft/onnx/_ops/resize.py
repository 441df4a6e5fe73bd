"""Resize: Weft's own op where it has the form, and otherwise a weighted lookup along one axis after the other."""

import math
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from .._expression.math import gather, reduce, widened
from .._expression.value import Value, cast, constant, pointwise, where
from .._expression.views import axes_of, with_size
from .._node import Node, converts
from .._types import F64, I64, Array, is_float

ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: float  # may differ from new / old, since `new` is rounded
    region: tuple[float, float] = (0, 1)

    @property
    def is_exact(self) -> bool:
        return self.old > 0 and self.scale == self.new / self.old


def _axes(node: Node, x: Value, roi: Value | None, scales: Value | None, sizes: Value | None) -> dict[int, _Axis]:
    listed = axes_of(node.get("axes", range(x.rank)), x.rank)
    old = [x.shape[axis] for axis in listed]
    if sizes is not None and sizes.size > 0:
        new = node.integers(sizes)
        factors = [after / before for before, after in zip(old, new, strict=True)]
        if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            factors = [(min if policy == "not_larger" else max)(factors)] * len(old)
            new = [int(size * factors[0] + 0.5) for size in old]
    else:
        old_form = node.get("scales") or [1, 1, node.get("height_scale"), node.get("width_scale")]
        factors = old_form if scales is None else node.scope.known(scales).tolist()
        new = [math.floor(size * factor) for size, factor in zip(old, factors, strict=True)]
    regions = [(0.0, 1.0)] * len(old)
    if roi is not None and _coordinates(node) == "tf_crop_and_resize":
        regions = [(float(start), float(stop)) for start, stop in node.scope.known(roi).reshape(2, -1).T]
    every = dict(zip(listed, starmap(_Axis, zip(old, new, factors, regions, strict=True)), strict=True))
    return {axis: each for axis, each in every.items() if each != _Axis(each.old, each.old, 1)}


def _coordinates(node: Node) -> str:
    return str(node.get("coordinate_transformation_mode", "asymmetric"))


def _places(node: Node, axis: _Axis) -> Array:
    """Where each position of the result lies among those of the input."""
    y, length, (start, stop) = np.arange(axis.new, dtype=F64), axis.old * axis.scale, axis.region
    centred = (y + 0.5) / axis.scale - 0.5
    fraction = y / max(axis.new - 1, 1)
    cropped = start + (stop - start) * (fraction if axis.new != 1 else y + 0.5)
    places: dict[str, Array] = {
        "asymmetric": y / axis.scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + axis.old / 2 * (1 - axis.new / length),
        "pytorch_half_pixel": centred if axis.new != 1 else y,
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": fraction * (axis.old - 1),
        "tf_crop_and_resize": cropped * (axis.old - 1),
    }
    if _coordinates(node) not in places:
        raise node.refusal(f"coordinate_transformation_mode={_coordinates(node)}")
    # A place that is a whole number or a half must not fall to either side by rounding error.
    return np.round(places[_coordinates(node)], 9)


def _nearest(node: Node, places: Array) -> Array:
    rounded: dict[str, Array] = {
        "half_down": np.ceil(places - 0.5),
        "half_up": np.floor(places + 0.5),
        "floor": np.floor(places),
        "ceil": np.ceil(places),
    }
    return rounded[ROUNDINGS[node.get("nearest_mode", "floor")]]


def _taps(node: Node, axis: _Axis, places: Array) -> tuple[Array, Array]:
    """The indices and their weights, both [positions, taps]."""
    is_cubic = node["mode"] == "cubic"
    narrowing = min(axis.scale, 1) if node.get("antialias") else 1
    reach = math.ceil((2 if is_cubic else 1) / narrowing)
    indices = np.floor(places)[:, None] + np.arange(1 - reach, 1 + reach)
    d = np.abs(indices - places[:, None]) * narrowing
    if is_cubic:
        a = node["cubic_coeff_a"]
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))
    else:
        weights = np.maximum(1 - d, 0)
    if node.get("exclude_outside"):
        weights *= (indices >= 0) & (indices < axis.old)
    totals = weights.sum(axis=1, keepdims=True)
    return indices, weights / np.where(totals == 0, 1, totals)


def _resampled(node: Node, x: Value, index: int, axis: _Axis) -> Value:
    places, trailing = _places(node, axis), (1,) * (x.rank - index - 1)
    if node["mode"] == "nearest":
        return gather(x, constant(_nearest(node, places).clip(0, axis.old - 1), I64), index)
    indices, weights = _taps(node, axis, places)
    taken = gather(x, constant(indices.clip(0, axis.old - 1), I64), index)
    return reduce("sum", taken * constant(weights.reshape(weights.shape + trailing), x.dtype), [index + 1], False)


def _native(node: Node, x: Value, axes: dict[int, _Axis]) -> Value | None:
    coordinates = _coordinates(node)
    if coordinates == "pytorch_half_pixel" and all(axis.new > 1 for axis in axes.values()):
        coordinates = "half_pixel"
    fits = (
        3 <= x.rank <= 5
        and all(index >= 2 and axis.is_exact for index, axis in axes.items())
        and coordinates in ("asymmetric", "half_pixel", "align_corners")
        and (node["mode"] == "nearest" or (node["mode"] == "linear" and is_float(x.dtype)))
        and not node.get("antialias")
    )
    if not fits:
        return None
    shape = tuple(axes[index].new if index in axes else size for index, size in enumerate(x.shape))
    options = {"mode": node["mode"], "coordinates": coordinates}
    if node["mode"] == "nearest":
        options["rounding"] = ROUNDINGS[node.get("nearest_mode", "floor")]
    return Value("resize", shape, x.dtype, (x, shape[2:]), options)


@converts("Resize", "Upsample")
def resize(
    node: Node, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value:
    is_nearest = node.choice("mode", {"nearest": True, "linear": False, "bilinear": False, "cubic": False})
    if node.version < 11:
        roi, scales = None, roi
    axes = _axes(node, x, roi, scales, sizes)
    if native := _native(node, x, axes):
        return native
    y = x if is_nearest else widened(x) if is_float(x.dtype) else cast(x, F64)
    for index, axis in axes.items():
        y = _resampled(node, y, index, axis)
    if _coordinates(node) == "tf_crop_and_resize":
        for index, axis in axes.items():
            places = _places(node, axis).reshape(with_size((1,) * x.rank, index, axis.new))
            y = where(constant((places < 0) | (places > axis.old - 1)), node["extrapolation_value"], y)
    return cast(y if is_nearest or is_float(x.dtype) else pointwise("round", y), x.dtype)
