"""Writes the odd images here, and decoded.npz: what TensorFlow makes of each, as NAME/CHANNELS.

It needs Pillow and TensorFlow.
"""

import contextlib
import io
import struct
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

NOISE = np.random.default_rng(0).integers(0, 256, (11, 9, 4), np.uint8)
RGBA, RGB = Image.fromarray(NOISE), Image.fromarray(NOISE[..., :3])


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def patched(content, offset, patch):
    return content[:offset] + patch + content[offset + len(patch) :]


JPEG, BMP = encoded(RGB, "JPEG"), encoded(RGB, "BMP")
SCAN = JPEG.index(b"\xff\xda")
FEW = RGB.quantize(7)
STILL = encoded(FEW, "GIF")
FRAME = STILL.index(b",\0\0\0\0")
FILES = {
    "noise.jpg": JPEG,
    "noise_progressive.jpg": encoded(RGB, "JPEG", progressive=True),
    "noise_inks.jpg": encoded(RGB.convert("CMYK"), "JPEG"),
    "noise_stray_bytes.jpg": JPEG[:SCAN] + b"stray" + JPEG[SCAN:],
    "noise_jfif_2.jpg": patched(JPEG, 11, b"\2"),
    "noise_odd_scan.jpg": patched(JPEG, SCAN + 12, b"\0"),
    "noise.png": encoded(RGBA, "PNG"),
    "noise_palette.png": encoded(RGB.quantize(99), "PNG", transparency=3),
    "noise.bmp": BMP,
    "noise_top_down.bmp": patched(BMP, 22, struct.pack("<i", -11)),
    "noise_alpha.bmp": encoded(RGBA, "BMP"),
    "noise_gray.bmp": encoded(RGB.convert("L"), "BMP"),
    "noise.gif": STILL,
    "noise_offset.gif": patched(STILL, FRAME + 1, struct.pack("<HH", 2, 1)),
    "noise_interlaced.gif": encoded(FEW.resize((17, 19)), "GIF", interlace=True),
    "noise_transparent.gif": encoded(FEW, "GIF", transparency=2),
    "noise_animated.gif": encoded(FEW, "GIF", save_all=True, append_images=[FEW.rotate(180)]),
}

decoded = {}
for name, content in FILES.items():
    Path(name).write_bytes(content)
    for channels in 1, 3, 4:
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            image = tf.io.decode_image(content, channels, expand_animations=False)
            decoded[f"{name}/{channels}"] = image.numpy()
np.savez_compressed("decoded.npz", **decoded)
