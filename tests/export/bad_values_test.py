"""An id or a label out of range is an error in the compiler, and a status in a library."""

from pathlib import Path

import numpy as np
from cli_case import CliCase, needs

SPARSE = "--loss", "sparse_categorical_crossentropy"
STEPS = """
#include <string.h>
#include "tags.h"
static char workspace[TAGS_WORKSPACE_BYTES];
static _Alignas(64) char state[TAGS_STATE_BYTES], before[TAGS_STATE_BYTES];

static int steps(int32_t id, int32_t label, kerf_status status) {
  const int32_t ids[] = {0, 1, 2, id}, labels[] = {0, label};
  float loss;
  memcpy(before, state, sizeof state);
  if (tags_train(workspace, state, ids, labels, &loss) != status) return 0;
  return (memcmp(before, state, sizeof state) != 0) == (status == KERF_OK);
}

int main(void) {
  return !(tags_init(workspace, sizeof workspace, NULL) == KERF_OK &&
           tags_reset(workspace, state) == KERF_OK && steps(4, 0, KERF_BAD_VALUE) &&
           steps(-5, 0, KERF_BAD_VALUE) && steps(3, 3, KERF_BAD_VALUE) &&
           steps(3, -1, KERF_BAD_VALUE) && steps(-4, 2, KERF_OK));
}
"""


class BadValuesTest(CliCase):
    def tagger(self, dtype):
        config = self.sequential(
            [None, 2],
            ("InputLayer", {"dtype": dtype}),
            ("Embedding", {"input_dim": 4, "output_dim": 5, "name": "words"}),
            ("Dropout", {"rate": 0.1}),
            ("BatchNormalization", {}),
            ("GRU", {"units": 3, "activation": "sigmoid"}),
        )
        return self.with_weights(config, np.int32([[0, 1]]), np.zeros((1, 3)))

    def test_the_error_names_the_layer_and_the_id(self):
        run = ["run", "model.keras", "--input", "bad.npy", "--output", "bad.npz"]
        for dtype, ids in ("int64", [4, -5, 2**32 + 1]), ("float32", [4.5, np.nan, -np.inf]):
            self.tagger(dtype)
            for id in ids:
                np.save("bad.npy", np.array([[0, 1]] * 31 + [[3, id]], dtype))
                for backend in "auto", "reference":
                    self.assert_refused([*run, "--backend", backend], "words", f"the id {id},")

    def test_a_negative_id_counts_from_the_end(self):
        y = self.predict(self.tagger("int32"), np.int32([[0, 3], [-4, -1]]))
        np.testing.assert_array_equal(y[0], y[1])

    @needs("gcc")
    def test_a_library_returns_a_status_and_keeps_its_state(self):
        flags = "--cpu", "native", "--train", "--batch-size", 2, *SPARSE
        self.kerf("compile", self.tagger("int32"), "--output", "libtags.so", *flags)
        Path("steps.c").write_text(STEPS)
        self.call("gcc", "steps.c", "-o", "steps", "-L.", "-ltags", "-Wl,-rpath,$ORIGIN")
        self.call("./steps")
        np.save("bad.npy", np.int32([[0, 1], [2, 4]]))
        run = ["run", "./libtags.so", "--input", "bad.npy", "--output", "bad.npz"]
        self.assert_refused(run, "out of range")
