"""Convolution, pooling, resampling and normalization."""

from framework import L
from recipe import Recipe, fan

FIRST = {"data_format": "channels_first"}

CASES: dict[str, Recipe] = {
    "conv1d": lambda d: L.Conv1D(d.f, d.k, activation="tanh")(d.signal()),
    "conv1d_same_strided": lambda d: fan(
        d.signal(), L.Conv1D(d.f, d.k, 2, "same"), L.Conv1D(d.f, d.k + 1, 3, "same")
    ),
    "conv1d_causal": lambda d: fan(
        d.signal(), L.Conv1D(d.f, d.k, 1, "causal", dilation_rate=2), L.Conv1D(d.f, 3, 2, "causal")
    ),
    "conv1d_groups": lambda d: L.Conv1D(3 * d.f, d.k, groups=3)(d.input(d.odd, 3 * d.c)),
    "conv1d_channels_first": lambda d: L.Conv1D(d.f, d.k, 2, "same", **FIRST)(d.input(d.c, d.odd)),
    "conv2d": lambda d: L.Conv2D(d.f, d.k, activation="relu")(d.image()),
    "conv2d_same": lambda d: L.Conv2D(d.f, (d.k, d.k + 1), padding="same")(d.image()),
    "conv2d_same_strided": lambda d: fan(
        d.image(), L.Conv2D(d.f, 3, 2, "same"), L.Conv2D(d.f, 4, 2, "same")
    ),
    "conv2d_valid_strided": lambda d: L.Conv2D(d.f, d.k, (2, 3), use_bias=False)(d.image()),
    "conv2d_pointwise": lambda d: fan(d.image(), L.Conv2D(d.f, 1), L.Conv2D(d.f, 1, 2, "same")),
    "conv2d_dilated": lambda d: fan(
        d.image(),
        L.Conv2D(d.f, 3, dilation_rate=2),
        L.Conv2D(d.f, d.k, padding="same", dilation_rate=(2, 3)),
    ),
    "conv2d_groups": lambda d: L.Conv2D(2 * d.f, d.k, 2, "same", groups=2)(
        d.input(d.odd, d.even, 2 * d.c)
    ),
    "conv2d_many_channels": lambda d: L.Conv2D(32 + d.f, 3, padding="same")(
        d.input(d.t, 5, 16 + d.c)
    ),
    "conv2d_channels_first": lambda d: L.Conv2D(d.f, d.k, 2, "same", **FIRST)(d.planes()),
    "conv3d": lambda d: fan(
        d.volume(), L.Conv3D(d.f, (d.k, 2, 3)), L.Conv3D(d.f, 3, (1, 2, 2), "same")
    ),
    "conv1d_transpose": lambda d: fan(
        d.series(), L.Conv1DTranspose(d.f, d.k, 2), L.Conv1DTranspose(d.f, d.k, 3, "same")
    ),
    "conv2d_transpose": lambda d: L.Conv2DTranspose(d.f, d.k, (2, 1))(d.image()),
    "conv2d_transpose_same": lambda d: fan(
        d.image(), L.Conv2DTranspose(2, 3, 2, "same"), L.Conv2DTranspose(2, (2, 4), 2, "same")
    ),
    "conv2d_transpose_small_kernel": lambda d: fan(
        d.input(d.k, d.t, d.c), L.Conv2DTranspose(d.f, 2, 3), L.Conv2DTranspose(d.f, 1, 2, "same")
    ),
    "conv2d_transpose_dilated": lambda d: L.Conv2DTranspose(d.f, d.k, dilation_rate=2)(d.image()),
    "conv2d_transpose_output_padding": lambda d: L.Conv2DTranspose(
        2, d.k + 1, 2, output_padding=(1, 0)
    )(d.image()),
    "conv2d_transpose_channels_first": lambda d: L.Conv2DTranspose(2, d.k, 2, **FIRST)(d.planes()),
    "conv3d_transpose": lambda d: L.Conv3DTranspose(2, d.k, (1, 2, 2), "same")(d.volume()),
    "depthwise1d": lambda d: L.DepthwiseConv1D(d.k, 2, "same", depth_multiplier=2)(d.signal()),
    "depthwise2d": lambda d: fan(
        d.image(), L.DepthwiseConv2D(d.k), L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2)
    ),
    "depthwise2d_dilated": lambda d: L.DepthwiseConv2D(d.k, 1, "same", dilation_rate=2)(d.image()),
    "separable1d": lambda d: L.SeparableConv1D(d.f, d.k, dilation_rate=2)(d.signal()),
    "separable2d": lambda d: L.SeparableConv2D(d.f, d.k, 2, "same", depth_multiplier=2)(d.image()),
    "separable2d_channels_first": lambda d: fan(
        d.planes(), L.SeparableConv2D(d.f, d.k, **FIRST), L.DepthwiseConv2D(d.k, **FIRST)
    ),
    "pool1d": lambda d: fan(
        d.signal(),
        L.MaxPooling1D(d.k),
        L.MaxPooling1D(3, 2, "same"),
        L.AveragePooling1D(d.k),
        L.AveragePooling1D(3, 2, "same"),
    ),
    "max_pool2d": lambda d: fan(
        d.image(), L.MaxPooling2D(), L.MaxPooling2D(3, 2, "same"), L.MaxPooling2D((d.k, 2), (1, 3))
    ),
    "average_pool2d": lambda d: fan(
        d.image(), L.AveragePooling2D(2), L.AveragePooling2D((d.k, 3), (1, 2))
    ),
    "average_pool2d_same": lambda d: fan(
        d.image(), L.AveragePooling2D(3, 2, "same"), L.AveragePooling2D(4, 1, "same")
    ),
    "pool3d": lambda d: fan(
        d.volume(), L.MaxPooling3D(2, padding="same"), L.AveragePooling3D((2, 3, 2), 2)
    ),
    "pool_channels_first": lambda d: fan(
        d.planes(),
        L.MaxPooling2D(d.k, 2, "same", **FIRST),
        L.AveragePooling2D(d.k, **FIRST),
        L.GlobalAveragePooling2D(**FIRST),
        L.GlobalMaxPooling2D(keepdims=True, **FIRST),
    ),
    "adaptive_pool2d": lambda d: fan(
        d.image(), L.AdaptiveAveragePooling2D((3, 2)), L.AdaptiveMaxPooling2D((3, 2))
    ),
    "global_pool1d": lambda d: fan(d.signal(), L.GlobalAveragePooling1D(), L.GlobalMaxPooling1D()),
    "global_pool2d": lambda d: fan(
        d.image(), L.GlobalAveragePooling2D(keepdims=True), L.GlobalMaxPooling2D()
    ),
    "global_pool3d": lambda d: fan(d.volume(), L.GlobalAveragePooling3D(), L.GlobalMaxPooling3D()),
    "upsampling_nearest": lambda d: [
        L.UpSampling1D(d.k)(d.series()),
        L.UpSampling2D((2, 3))(d.input(d.k, d.t, d.c)),
        L.UpSampling3D((2, 1, 2))(d.input(2, 3, d.k, d.c)),
    ],
    "upsampling_bilinear": lambda d: L.UpSampling2D((2, 3), interpolation="bilinear")(d.image()),
    "resizing_bilinear": lambda d: fan(d.image(), L.Resizing(13, 15), L.Resizing(d.k + 1, 5)),
    "resizing_nearest": lambda d: fan(
        d.image(), L.Resizing(13, 16, "nearest"), L.Resizing(5, 16, "nearest")
    ),
    "center_crop": lambda d: L.CenterCrop(d.k + 1, d.k + 2)(d.image()),
    "zero_padding": lambda d: [
        L.ZeroPadding1D((d.k, 1))(d.series()),
        L.ZeroPadding2D(((0, 1), (d.k, 2)))(d.image()),
        L.ZeroPadding3D((1, 0, 2))(d.input(2, 3, d.k, d.c)),
    ],
    "cropping": lambda d: [
        L.Cropping1D((d.k, 1))(d.signal()),
        L.Cropping2D(((2, 0), (1, d.k)))(d.image()),
        L.Cropping3D(((1, 0), (0, 2), (1, 1)))(d.volume()),
    ],
    "spatial_channels_first": lambda d: fan(
        d.planes(),
        L.ZeroPadding2D((1, 2), **FIRST),
        L.Cropping2D((2, 1), **FIRST),
        L.UpSampling2D((1, 2), **FIRST),
    ),
    "batch_norm": lambda d: L.BatchNormalization()(d.image()),
    "batch_norm_options": lambda d: fan(
        d.planes(),
        L.BatchNormalization(axis=1, epsilon=0.1),
        L.BatchNormalization(center=False),
        L.BatchNormalization(scale=False),
    ),
    "layer_norm": lambda d: L.LayerNormalization()(d.input(d.t, d.f)),
    "layer_norm_options": lambda d: fan(
        d.image(),
        L.LayerNormalization(axis=[1, 2], epsilon=0.1),
        L.LayerNormalization(axis=1, center=False, scale=False),
    ),
    "group_norm": lambda d: fan(d.input(d.t, d.k, 2 * d.c), *map(L.GroupNormalization, (1, 2, -1))),
    "rms_norm": lambda d: fan(
        d.input(d.t, d.f), L.RMSNormalization(), L.RMSNormalization(epsilon=0.1)
    ),
    "unit_norm": lambda d: fan(d.image(), L.UnitNormalization(), L.UnitNormalization([1, 2])),
}
