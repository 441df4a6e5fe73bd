"""Resize: Weft's own op where it has the form, and otherwise a weighted lookup along one axis after the other.

Sizes and places are computed in f32, the type of ONNX's scales, as ONNX Runtime does. The f32 nearest to 0.7 is a
little less than 0.7, and only in f32 is its product with 640 the 448 that the model's author meant.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from weft._expression.math import gather, reduce, widened
from weft._expression.value import Value, cast, constant, pointwise, where
from weft._expression.views import axes_of, with_size
from weft._sizes import Shape, Size, assume_same_shape, quotient

from .._node import Node, converts
from .._types import F32, F64, I64, Array, is_float

ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}
TIE = 1e-6  # A place this close to a half is one.
EXACT_PLACES = 1 << 21  # Up to this size, f32 rounds no place of a whole factor across a whole number or a half.


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: np.float32  # may differ from new / old, since `new` is rounded
    region: tuple[float, float] = (0, 1)

    @property
    def is_exact(self) -> bool:
        return self.old > 0 and self.new > 0 and bool(self.scale == np.float32(self.new / self.old))


def _scales(node: Node, scales: Value | None) -> Array:
    old_form = node.get("scales") or [1, 1, node.get("height_scale"), node.get("width_scale")]
    factors: Array = np.array(old_form if scales is None else node.scope.known(scales), F32)
    return factors


def _axes(node: Node, x: Value, roi: Value | None, scales: Value | None, sizes: Value | None) -> dict[int, _Axis]:
    listed = axes_of(node.get("axes", range(x.rank)), x.rank)
    given = node.sizes(sizes) if sizes is not None and sizes.size > 0 else []
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    # An axis that is left alone counts as one element, so that its size may stay symbolic.
    if _coordinates(node) == "tf_crop_and_resize" or (given and policy != "stretch"):
        stays = [False] * len(listed)
    elif given:
        stays = [size == x.shape[axis] for axis, size in zip(listed, given, strict=True)]
    else:
        stays = (_scales(node, scales) == 1).tolist()
    old = [1 if is_same else int(x.shape[axis]) for axis, is_same in zip(listed, stays, strict=True)]
    if given:
        new = [1 if is_same else int(size) for size, is_same in zip(given, stays, strict=True)]
        factors = np.array(new, F32) / np.array(old, F32).clip(1)
        if policy != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            new = [math.floor(size + 0.5) for size in (factors * np.array(old, F32)).tolist()]
    else:
        factors = _scales(node, scales)
        if not (factors > 0).all():
            raise ValueError(f"the scales {factors.tolist()} are not all positive")
        new = [size if f == 1 else math.floor(np.float32(size) * f) for size, f in zip(old, factors, strict=True)]
    regions = [(0.0, 1.0)] * len(old)
    if roi is not None and _coordinates(node) == "tf_crop_and_resize":
        regions = [(float(start), float(stop)) for start, stop in node.scope.known(roi).reshape(2, -1).T]
    every = dict(zip(listed, starmap(_Axis, zip(old, new, factors, regions, strict=True)), strict=True))
    # A scale that changes no size leaves the data alone. Antialiasing applies that to each axis by itself.
    rescales = old != new and not node.get("antialias")
    return {
        index: axis
        for index, axis in every.items()
        if axis.new != axis.old or axis.region != (0, 1) or (rescales and axis.scale != 1)
    }


def _coordinates(node: Node) -> str:
    return str(node.get("coordinate_transformation_mode", "asymmetric"))


def _places(node: Node, axis: _Axis) -> Array:
    """Where each position of the result lies among those of the input."""
    y, length, (start, stop) = np.arange(axis.new, dtype=F32), axis.old * axis.scale, np.array(axis.region, F32)
    last, steps = axis.old - 1, max(axis.new - 1, 1)
    unscaled = (y + 0.5) / axis.scale
    centred = unscaled - 0.5
    offset = axis.old / 2 * (1 - axis.new / length)
    cropped = start * last + y * (stop - start) * last / steps if axis.new != 1 else (y + 0.5) * (start + stop) * last
    places: dict[str, Array] = {
        "asymmetric": y / axis.scale,
        "half_pixel": centred,
        "half_pixel_symmetric": offset + (y.astype(F64) + 0.5) / axis.scale - 0.5,
        "pytorch_half_pixel": centred if axis.new != 1 else y,
        "tf_half_pixel_for_nn": unscaled,
        "align_corners": y * last / steps,
        "tf_crop_and_resize": cropped,
    }
    if _coordinates(node) not in places:
        raise node.refusal(f"coordinate_transformation_mode={_coordinates(node)}")
    return places[_coordinates(node)].astype(F32).astype(F64)


def _rounding(node: Node, is_shrinking: bool) -> str:
    if node.version < 11:
        return "ceil" if is_shrinking else "floor"
    return node.choice("nearest_mode", ROUNDINGS)


def _nearest(places: Array, rounding: str, size: int) -> Array:
    rounded: dict[str, Array] = {
        "half_down": np.ceil(places - 0.5 - TIE),
        "half_up": np.floor(places + 0.5 + TIE),
        "floor": np.floor(places),
        "ceil": np.ceil(places),
    }
    return rounded[rounding].clip(0, size - 1)


def _taps(node: Node, axis: _Axis, places: Array) -> tuple[Array, Array]:
    """The indices and their weights, both [positions, taps]."""
    is_cubic = node["mode"] == "cubic"
    narrowing = min(float(axis.scale), 1) if node.get("antialias") else 1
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
        return gather(x, constant(_nearest(places, _rounding(node, axis.scale < 1), axis.old), I64), index)
    indices, weights = _taps(node, axis, places)
    taken = gather(x, constant(indices.clip(0, axis.old - 1), I64), index)
    return reduce("sum", taken * constant(weights.reshape(weights.shape + trailing), x.dtype), [index + 1], False)


def _picks_as_native(node: Node, axis: _Axis, coordinates: str, rounding: str) -> bool:
    """Weft's op has exact places. One in f32 may lie on the other side of a whole number or a half."""
    y = np.arange(axis.new, dtype=F64)
    exact = {
        "asymmetric": y * axis.old / axis.new,
        "half_pixel": (y + 0.5) * axis.old / axis.new - 0.5,
        "align_corners": y * (axis.old - 1) / max(axis.new - 1, 1),
    }
    wanted = _nearest(_places(node, axis), _rounding(node, axis.scale < 1), axis.old)
    return bool(np.array_equal(_nearest(exact[coordinates], rounding, axis.old), wanted))


def _native_options(node: Node, x: Value, new_sizes: Iterable[Size]) -> dict[str, str] | None:
    coordinates = _coordinates(node)
    if coordinates == "pytorch_half_pixel" and all(size > 1 for size in new_sizes):
        coordinates = "half_pixel"
    fits = (
        3 <= x.rank <= 5
        and coordinates in ("asymmetric", "half_pixel", "align_corners")
        and (node["mode"] == "nearest" or (node["mode"] == "linear" and is_float(x.dtype)))
        and not node.get("antialias")
    )
    return {"mode": node["mode"], "coordinates": coordinates} if fits else None


def _native(node: Node, x: Value, axes: dict[int, _Axis]) -> Value | None:
    options = _native_options(node, x, (axis.new for axis in axes.values()))
    if options is None or not axes or not all(index >= 2 and axis.is_exact for index, axis in axes.items()):
        return None
    shape = tuple(axes[index].new if index in axes else size for index, size in enumerate(x.shape))
    if node["mode"] == "nearest":
        options["rounding"] = rounding = _rounding(node, axes[max(axes)].scale < 1)
        if not all(_picks_as_native(node, axis, options["coordinates"], rounding) for axis in axes.values()):
            return None
    return Value("resize", shape, x.dtype, (x, shape[2:]), options)


def _scaled_size(size: Size, factor: float) -> Size | None:
    if factor >= 1 or not factor > 1 / EXACT_PLACES:
        return size * int(factor) if factor >= 1 and factor.is_integer() else None
    divisor = round(1 / factor)
    new = quotient(size, divisor) if np.float32(1 / divisor) == factor else None
    counts = np.arange(EXACT_PLACES // divisor + 1, dtype=F32)
    is_exact = new is not None and (np.floor(counts * divisor * np.float32(factor)) == counts).all()
    return new if is_exact and size <= EXACT_PLACES else None


def _new_shape(node: Node, x: Value, scales: Value | None, sizes: Value | None) -> Shape | None:
    """None unless it is given, or each scale is a whole number or divides its axis by one."""
    listed = axes_of(node.get("axes", range(x.rank)), x.rank)
    if sizes is not None and sizes.size > 0:
        new = dict(zip(listed, node.sizes(sizes), strict=True))
        if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
            return None
    else:
        factors = dict(zip(listed, _scales(node, scales).tolist(), strict=True))
        scaled = {axis: _scaled_size(x.shape[axis], factor) for axis, factor in factors.items()}
        new = {axis: size for axis, size in scaled.items() if size is not None}
        if len(new) < len(scaled):
            return None
    return tuple(new.get(axis, size) for axis, size in enumerate(x.shape))


def _ranged(node: Node, x: Value, scales: Value | None, sizes: Value | None) -> Value | None:
    """Weft's own op, where it is right at all sizes: for a linear resize, and for the nearest by whole factors."""
    shape = _new_shape(node, x, scales, sizes)
    if shape is None or not assume_same_shape(shape[:2], x.shape[:2]):
        return None
    old, new = x.shape[2:], shape[2:]
    if all(isinstance(size, int) for size in old + new) or not all(size >= 1 for size in old + new):
        return None
    if (options := _native_options(node, x, new)) is None:
        return None
    if node["mode"] == "nearest":
        are_whole = all(isinstance(quotient(after, before), int) for before, after in zip(old, new, strict=True))
        if not are_whole or options["coordinates"] == "align_corners" or not all(size <= EXACT_PLACES for size in new):
            return None
        options["rounding"] = _rounding(node, is_shrinking=False)
    return Value("resize", shape, x.dtype, (x, new), options)


@converts("Resize", "Upsample")
def resize(
    node: Node, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value:
    is_nearest = node.choice("mode", {"nearest": True, "linear": False, "bilinear": False, "cubic": False})
    if node.version < 11:
        roi, scales = None, roi
    if (x.is_symbolic or (sizes and sizes.is_symbolic)) and (ranged := _ranged(node, x, scales, sizes)):
        return ranged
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
