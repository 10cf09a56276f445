"""Streaming libraries, held to the interpreter's answer for the whole sequence."""

import itertools
import re
import wave
from pathlib import Path

import numpy as np
from cli_case import CliCase, import_kerf, needs
from streams import Stream

LONGEST = 37
FOR_ONE_CPU = "--cpu", "native", "--threads", 1


def conv(kernel, padding="causal", **options):
    return "Conv1D", {"filters": 5, "kernel_size": kernel, "padding": padding, **options}


def recurrent(kind, sequences=True, **options):
    return kind, {"units": 6, "return_sequences": sequences, **options}


DENSE = "Dense", {"units": 2, "activation": "tanh", "bias_initializer": "ones"}
STFT = "STFTSpectrogram", {"frame_length": 16, "frame_step": 6, "mode": "psd"}

SEQUENCES = {
    "dilated": [DENSE, *(conv(3, dilation_rate=d, activation="relu") for d in (1, 4, 32))],
    "strided": [conv(4, strides=3), conv(1), conv(2, "valid", strides=2), DENSE],
    "distributed": [
        recurrent("GRU"),
        ("TimeDistributed", {"layer": {"class_name": "Dense", "config": {"units": 2}}}),
    ],
    "skipping": [conv(2, "valid", strides=5)],
    "recurrent": [recurrent("LSTM"), ("LayerNormalization", {}), recurrent("GRU"), DENSE],
    "spectral": [STFT, ("BatchNormalization", {}), conv(3), recurrent("SimpleRNN")],
    "pooled": [("MaxPooling1D", {"pool_size": 3}), ("AveragePooling1D", {"pool_size": 2})],
    "separable": [
        ("ZeroPadding1D", {"padding": [4, 0]}),
        ("SeparableConv1D", {"filters": 3, "kernel_size": 5}),
    ],
    "planar": [
        STFT,
        ("Reshape", {"target_shape": [-1, 9, 3]}),
        *(("Conv2D", {"filters": 2, "kernel_size": k}) for k in ([1, 3], [3, 2])),
    ],
}
SUMMARIES = {
    "last_step": [conv(3, strides=2), recurrent("GRU", sequences=False), DENSE],
    "mean": [STFT, ("GlobalAveragePooling1D", {}), DENSE],
    "peak": [conv(3), ("GlobalMaxPooling1D", {})],
}


class Streaming(CliCase):
    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(0)
        self.x = self.rng.normal(size=(1, 400, 3)).astype("float32")

    def export(self, name, layers, length=None):
        config = self.sequential([None, length, 3], *layers)
        import_kerf().load(config, allow_fresh_weights=True).save("model.keras")
        flags = "--streaming", "--shape", f"x0=1,..{LONGEST},3", *FOR_ONE_CPU
        self.kerf("compile", "model.keras", "--output", f"lib{name}.so", *flags)
        return Stream(Path(f"lib{name}.so")), import_kerf().load("model.keras", backend="reference")

    def chunks(self):
        lengths = itertools.chain([0, 1, LONGEST, 0], self.rng.integers(0, LONGEST + 1, 99))
        ends = [end for end in itertools.accumulate(lengths) if end < self.x.shape[1]]
        return zip([*ends, self.x.shape[1]], np.split(self.x, ends, axis=1))

    def test_chunks_of_any_length_give_the_whole_sequence(self):
        for name, layers in SEQUENCES.items():
            with self.subTest(name):
                stream, whole = self.export(name, layers)
                want = whole.predict(self.x)
                for _ in range(2):
                    got = np.concatenate([stream(chunk) for _, chunk in self.chunks()], axis=1)
                    np.testing.assert_allclose(got, want, 1e-4, 1e-5)
                    stream.reset()

    def test_an_output_without_time_is_the_answer_so_far(self):
        for name, layers in SUMMARIES.items():
            with self.subTest(name):
                stream, whole = self.export(name, layers)
                for end, chunk in self.chunks():
                    got = stream(chunk)
                    if end >= 16:
                        np.testing.assert_allclose(got, whole.predict(self.x[:, :end]), 1e-4, 1e-5)

    def test_a_classifier_of_clips_hears_the_latest(self):
        for name, head in ("flat", "Flatten"), ("mean", "GlobalAveragePooling1D"):
            with self.subTest(name):
                stream, whole = self.export(name, [conv(4, "valid"), (head, {}), DENSE], 50)
                for end, chunk in self.chunks():
                    got = stream(chunk)
                    if end >= 50:
                        np.testing.assert_allclose(
                            got, whole.predict(self.x[:, end - 50 : end]), 1e-4, 1e-5
                        )

    def test_a_wav_file_streams_through_a_library(self):
        _, whole = self.export("effect", SEQUENCES["dilated"])
        with wave.open("dry.wav", "wb") as file:
            file.setparams((3, 2, 8000, 0, "NONE", ""))
            file.writeframes((self.x * 4000).astype("<i2").tobytes())
        self.kerf("run", "./libeffect.so", "--input", "dry.wav", "--output", "wet.npy")
        np.testing.assert_allclose(
            np.load("wet.npy"), whole.predict(whole.read("dry.wav")), 1e-4, 1e-5
        )

    def test_a_layer_that_needs_the_future_is_named(self):
        backwards = recurrent("LSTM", go_backwards=True, name="hindsight")
        for length, layer in itertools.product(
            (None, 20), (backwards, conv(3, "same", name="hindsight"))
        ):
            config = self.sequential([None, length, 3], layer)
            import_kerf().load(config, allow_fresh_weights=True).save("model.keras")
            self.assert_refused(
                ["compile", "model.keras", "--streaming", "--output", "m.so"], "hindsight"
            )

    @needs("nm")
    def test_a_library_has_no_way_to_allocate(self):
        self.export("spectral", SEQUENCES["spectral"])
        imported = self.call("nm", "-D", "--undefined-only", "libspectral.so")
        self.assertIn("memcpy", imported)
        self.assertEqual(re.findall(r"\w*(?:alloc|memalign|brk|_Znw)\w*", imported), [])
