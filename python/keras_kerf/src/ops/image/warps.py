"""Ops that sample an image at computed places."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from kerf import Error

from ... import dtypes, random
from ...operands import Operand, as_float, cast, convert_to_tensor, known
from ...tensor import Tensor
from .. import numpy as knp
from ..indexing import gather
from ..linalg import solve
from .filters import gaussian_blur
from .layout import as_images, check_choice, on_batch

_ORDERS = {"nearest": 0, "bilinear": 1}
_FILL_MODES = ("constant", "nearest", "wrap", "mirror", "reflect")


def _inside(index: Tensor, size: int, fill_mode: str) -> Tensor:
    if fill_mode == "wrap":
        return index % size
    if fill_mode == "mirror":  # d c b | a b c d
        period = max(2 * size - 2, 1)
        return knp.minimum(index % period, -index % period)
    if fill_mode == "reflect":  # c b a | a b c d
        return knp.minimum(index % (2 * size), (-1 - index) % (2 * size))
    return knp.clip(index, 0, size - 1)


def _rounded(x: Tensor) -> Tensor:
    return knp.trunc(x + knp.where(x < 0, -0.5, 0.5))


def _sample(
    x: Tensor,
    exact: Sequence[Tensor],
    places: Sequence[Tensor],
    order: int,
    fill_mode: str,
    fill_value: Operand,
) -> Tensor:
    """The first axes are indexed exactly, the next are interpolated, and the rest are kept."""
    check_choice("fill_mode", fill_mode, _FILL_MODES)
    kept = (..., *[None] * (x.ndim - len(exact) - len(places)))
    neighbours = []
    for size, place in zip(x.shape[len(exact) :], places):
        low = knp.floor(place) if order else _rounded(place)
        pairs = [(low, 1 - (place - low)), (low + 1, place - low)] if order else [(low, 1)]
        neighbours.append([(cast(index, "int32"), size, weight) for index, weight in pairs])
    total: Any = 0
    for corner in itertools.product(*neighbours):
        value = gather(x, [*exact, *(_inside(i, size, fill_mode) for i, size, _ in corner)])
        if fill_mode == "constant":
            for i, size, _ in corner:
                value = knp.where(((i >= 0) & (i < size))[kept], value, fill_value)
        weight: Any = math.prod(weight for *_, weight in corner)
        total = total + value * weight[kept] if order else value
    return cast(total if dtypes.is_float(x.dtype_name) or not order else _rounded(total), x.dtype)


def map_coordinates(
    inputs: Operand,
    coordinates: Operand,
    order: int,
    fill_mode: str = "constant",
    fill_value: Operand = 0.0,
) -> Tensor:
    x, places = convert_to_tensor(inputs), as_float(coordinates)
    if len(places) != x.ndim:
        raise Error(
            "First dim of `coordinates` must be the same as the rank of `inputs`, but their shapes "
            f"are {places.shape} and {x.shape}."
        )
    if places.ndim < 2:
        raise Error(f"Invalid coordinates rank: expected at least rank 2, but got {places.shape}.")
    check_choice("order", order, (0, 1))
    return _sample(x, [], list(places), order, fill_mode, fill_value)


def _grid(images: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (knp.arange(size, dtype="float32") for size in images.shape[1:3])
    return rows[:, None], columns


def _warp(x: Tensor, rows: Tensor, columns: Tensor, interpolation: str, *fill: Any) -> Tensor:
    check_choice("interpolation", interpolation, _ORDERS)
    image = knp.arange(x.shape[0])[:, None, None]
    return _sample(x, [image], [rows, columns], _ORDERS[interpolation], *fill)


def affine_transform(
    images: Operand,
    transform: Operand,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Operand = 0,
    data_format: str | None = None,
) -> Tensor:
    def project(images: Tensor) -> Tensor:
        matrices = as_float(transform)
        if matrices.ndim not in (1, 2):
            raise Error(f"Invalid transform rank: expected rank 1 or 2, but got {matrices.shape}.")
        if matrices.shape[-1] != 8:
            raise Error(f"Invalid transform shape: expected 8 numbers, but got {matrices.shape}.")
        a0, a1, a2, b0, b1, b2, c0, c1 = matrices.reshape(-1, 8).T[..., None, None]
        y, x = _grid(images)
        depth = c0 * x + c1 * y + 1
        rows, columns = (b0 * x + b1 * y + b2) / depth, (a0 * x + a1 * y + a2) / depth
        return _warp(images, rows, columns, interpolation, fill_mode, fill_value)

    return on_batch(images, data_format, project)


def compute_homography_matrix(start_points: Operand, end_points: Operand) -> Tensor:
    """The transform that takes four end points to their start points."""
    start, end = (cast(points, "float64") for points in (start_points, end_points))
    own = knp.concatenate([end, knp.ones_like(end[..., :1])], -1)
    none = knp.zeros_like(own)
    for_x = knp.concatenate([own, none, -start[..., :1] * end], -1)
    for_y = knp.concatenate([none, own, -start[..., 1:] * end], -1)
    sides = knp.concatenate([start[..., 0], start[..., 1]], -1)
    return cast(solve(knp.concatenate([for_x, for_y], -2), sides), "float32")


def perspective_transform(
    images: Operand,
    start_points: Operand,
    end_points: Operand,
    interpolation: str = "bilinear",
    fill_value: Operand = 0,
    data_format: str | None = None,
) -> Tensor:
    x, start, end = as_images(images), *map(convert_to_tensor, (start_points, end_points))
    for name, points in (("start_points", start), ("end_points", end)):
        if points.shape[-2:] != (4, 2) or points.ndim > 3:
            raise Error(f"Invalid {name} shape: expected (4,2) or (N,4,2), but got {points.shape}.")
    if start.shape != end.shape:
        raise Error(f"start_points and end_points must have the same shape, not {end.shape}.")
    transform = compute_homography_matrix(start, end)
    return affine_transform(x, transform, interpolation, "constant", fill_value, data_format)


def elastic_transform(
    images: Operand,
    alpha: Operand = 20.0,
    sigma: Operand = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Operand = 0.0,
    seed: Any = None,
    data_format: str | None = None,
) -> Tensor:
    def distort(images: Tensor) -> Tensor:
        noise = random.normal((*images.shape[:3], 2), stddev=sigma, dtype="float32", seed=seed)
        # Keras's layer draws sigma, and then the filter must be as wide as any that it may need.
        size = (max(images.shape[1:3]) if known(sigma) is None else int(6 * sigma)) | 1
        moves = alpha * gaussian_blur(noise, (size, size), (sigma, sigma), "channels_last")
        y, x = _grid(images)
        rows, columns = y + moves[..., 0], x + moves[..., 1]
        return _warp(images, rows, columns, interpolation, fill_mode, fill_value)

    return on_batch(images, data_format, distort)
