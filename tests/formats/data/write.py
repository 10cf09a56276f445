"""Writes the files in this folder. Run it here, under Keras 3 with TensorFlow."""

import gzip
import struct
from pathlib import Path

import h5py
import keras
import numpy as np
from keras.src.saving.saving_lib import save_model
from PIL import Image

COUNT = np.arange(24).reshape(2, 3, 4)
TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]

np.savez_compressed(
    "layouts.npz",
    **{
        f"{order}{code}{layout}": COUNT.astype(order + code, order=layout)
        for order in "<>"
        for code in TYPES
        for layout in "CF"
    },
)
np.savez(
    "corners.npz",
    scalar=np.float32(2.5),
    empty=np.zeros((0, 3), np.int32),
    flags=np.array([True, False, True]),
    halves=np.array([-2.5, 65504, 2.0**-24, np.inf], np.float16),
)
np.savez("text.npz", words=np.array(["a", "b"]))
np.save("matrix.npy", np.array([[1, 2, 3], [4, 5, 6]], np.float32))

idx = struct.pack(">4B3I", 0, 0, 0x0B, 3, *COUNT.shape) + (COUNT - 12).astype(">i2").tobytes()
Path("shorts.idx.gz").write_bytes(gzip.compress(idx, mtime=0))

model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
model.set_weights([np.arange(6).reshape(3, 2), np.array([-1, 1])])
model.compile("sgd", "mse")
model.save("dense.keras")
model.save("legacy.h5")

with h5py.File("types.weights.h5", "w") as file:
    file["half"] = COUNT.astype("f2")
    file["big_endian"] = COUNT.astype(">f4")
    file["short"] = COUNT.astype("i2")
    file.create_dataset("compressed", data=COUNT.astype("f4"), compression="gzip")

model.save_weights("sharded.weights.json", max_shard_size=30 / 2**30)
save_model(model, "pickled.keras", weights_format="npz")

brain = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, dtype="bfloat16")])
brain.set_weights([np.array([[1.5], [-(2.0**100)], [0.0078125]]), np.zeros(1)])
brain.save_weights("bfloat16.weights.h5")

lookup = keras.layers.IntegerLookup()
lookup.adapt(np.array([7, 7, 7, 30, 30, 5]))
keras.Sequential([keras.Input((1,), dtype="int32"), lookup]).save("lookup.keras")

scaled = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
scaled.set_weights([np.ones((1, 1))])
scaled.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.25, 0.5)), "mse")
scaled.train_on_batch(np.ones((1, 1)), np.zeros((1, 1)))
scaled.save("loss_scaling.keras")

with h5py.File("external.weights.h5", "w") as file:
    file.create_dataset("vars/0", (2,), "f4", external=[("matrix.npy", 0, 8)])
with h5py.File("linked.weights.h5", "w") as file:
    file["vars/0"] = h5py.ExternalLink("types.weights.h5", "half")
with h5py.File("hollow.weights.h5", "w") as file:
    file.create_dataset("vars/0", (2**32,), "f4", chunks=(2**20,))
with h5py.File("filtered.weights.h5", "w") as file:
    file.create_dataset("vars/0", (2,), "f4", compression="lzf")

# Images of 2 by 3 pixels, but for the JPEG, whose two halves are red and blue.
PIXELS = (np.arange(18).reshape(2, 3, 3) * 10).astype(np.uint8)
Image.fromarray(PIXELS).save("rgb.png")
Image.fromarray(PIXELS).quantize().save("palette.png")
Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("gray16.png")
HALVES = np.array([[[200, 0, 0]] * 16 + [[0, 0, 200]] * 16] * 8, np.uint8)
Image.fromarray(HALVES).save("halves.jpg", quality=95, progressive=True)
Image.fromarray(HALVES).convert("CMYK").save("inks.jpg", quality=95)
