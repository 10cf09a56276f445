"""Libraries whose sizes are free, or depend on values."""

from pathlib import Path

import numpy as np
from cli_case import CliCase, needs

HERE = Path(__file__).resolve().parent
GCC = "gcc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."
LINKED = "-L.", "-lmodel", "-Wl,-rpath,$ORIGIN"
COUNTING = """func (%count: i64[], var %calls: i32[] = 0) {
  %0 = range %count : i32[n..8]
  %1 = add %0, %calls : i32[n..8]
  %2 = constant 1 : i32[]
  %3 = add %calls, %2 : i32[]
  update %calls = %3
  return %1
}"""
COUNTS = """#include <stdio.h>
#include "model.h"
static char workspace[MODEL_WORKSPACE_BYTES];
static int64_t state[MODEL_STATE_BYTES / 8 + 1], counts[] = {3, 9, 0, 8};
int main(void) {
  model_init(workspace, sizeof workspace, NULL);
  model_reset(workspace, state);
  for (int call = 0; call < 4; ++call) {
    int32_t y[MODEL_PREDICT_OUT_Y0_ELEMENTS];
    model_predict_sizes sizes;
    const kerf_status status = model_predict(workspace, state, &counts[call], y, &sizes);
    printf("%d:", (int)status);
    for (int i = 0; status == KERF_OK && i < sizes.out_y0_shape[0]; ++i) printf(" %d", (int)y[i]);
    printf("\\n");
  }
  return 0;
}"""
TRAINS = """#include <stdio.h>
#include "model.h"
static char workspace[MODEL_WORKSPACE_BYTES];
static int64_t state[MODEL_STATE_BYTES / 8 + 1];
static float x[2 * 40 * 2], y[2 * 76 * 3], loss;
int main(void) {
  for (int i = 0; i < 160; ++i) x[i] = (float)(i % 97) / 97;
  model_init(workspace, sizeof workspace, NULL);
  model_reset(workspace, state);
  if (model_train(workspace, state, 7, x, y, &loss) != KERF_OK) return 1;
  return printf("%.9g", loss) < 0;
}"""


def counting(*shape):
    return (np.float32(np.arange(np.prod(shape)) % 97) / 97).reshape(shape)


class SizesTest(CliCase):
    def model(self):
        config = self.sequential(
            [None, None, 2],
            ("InputLayer", {"name": "steps"}),
            ("Conv1D", {"filters": 32, "kernel_size": 3, "activation": "tanh"}),
            ("GRU", {"units": 3, "return_sequences": True}),
            ("UpSampling1D", {"size": 2, "name": "longer"}),
        )
        return self.with_weights(config, np.ones((1, 3, 2)), np.ones((1, 2, 3)))

    @needs("gcc")
    def test_c_measures_a_call_and_is_refused_what_does_not_fit(self):
        model = self.model()
        self.kerf("compile", model, "--shape", "x0=None,..40,2", "--output", "libmodel.so")
        self.assertIn("[batch, 2*size_steps_1-4, 3]", Path("model.h").read_text())
        self.call(*GCC, HERE / "sizes.c", *LINKED)
        for steps, line in zip((3, 17, 40), self.call("./a.out").splitlines(), strict=True):
            want = self.predict(model, counting(19, steps, 2), "--backend", "reference")
            numbers = np.array(line.split(), float)
            self.assertEqual(tuple(numbers[:3]), want.shape)
            np.testing.assert_allclose(numbers[3:], want.ravel(), atol=1e-5)
        np.save("long.npy", counting(1, 41, 2))
        self.assert_refused(["run", "libmodel.so", "--input", "long.npy", "--output", "-"], "40")

    def test_a_batch_may_have_a_bound(self):
        model, x = self.model(), counting(3, 5, 2)
        self.kerf("compile", model, "--shape", "x0=..4,..6,2", "--output", "libmodel.so")
        np.savez("in.npz", x0=x)
        self.kerf("run", "libmodel.so", "--input", "in.npz", "--output", "out.npz")
        np.testing.assert_allclose(np.load("out.npz")["y0"], self.predict(model, x), atol=1e-5)

    @needs("gcc")
    def test_a_training_step_takes_any_length(self):
        model = self.model()
        flags = "--shape", "x0=None,..40,2", "--train", "--batch-size", 2, "--cpu", "native"
        self.kerf("compile", model, *flags, "--output", "libmodel.so")
        Path("main.c").write_text(TRAINS)
        self.call(*GCC, "main.c", *LINKED)
        want = np.mean(self.predict(model, counting(2, 7, 2), "--backend", "reference") ** 2)
        np.testing.assert_allclose(float(self.call("./a.out")), want, rtol=1e-5)

    @needs("gcc")
    def test_a_computed_size_is_reported_and_beyond_its_bound_changes_nothing(self):
        Path("counting.kir").write_text(COUNTING)
        self.kerf("compile", "counting.kir", "--output", "libmodel.so")
        Path("main.c").write_text(COUNTS)
        self.call(*GCC, "main.c", *LINKED)
        lines = self.call("./a.out").splitlines()
        self.assertEqual(lines, ["0: 0 1 2", "9:", "0:", "0: 2 3 4 5 6 7 8 9"])
        np.savez("in.npz", count=np.int64(2))
        self.kerf("run", "libmodel.so", "--input", "in.npz", "--output", "out.npz")
        self.assertEqual(np.load("out.npz")["y0"].tolist(), [0, 1])

    def test_a_layer_that_needs_the_number_is_named(self):
        resizing = "Resizing", {"height": 2, "width": 2, "antialias": True, "name": "shrink"}
        config = self.sequential([None, None, 4, 1], resizing, ("Dense", {"units": 1}))
        model = self.with_weights(config, np.ones((1, 3, 4, 1)), np.ones((1, 2, 2, 1)))
        flags = ["--shape", "x0=None,..8,4,1", "--output", "libmodel.so"]
        self.assert_refused(["compile", model, *flags], "x0_1", "shrink", "Give that axis a number")
        remarks = self.kerf("ir", model, "--shape", "x0=None,8,4,1", "--remarks")
        self.assertIn('"model/shrink": compiled anew for each size of x0_1', remarks)
        self.assert_refused(["bench", model, *flags[:2]], "kerf compile")
        self.assert_refused(["compile", model, "--shape", "x0=None,..0,4,1", *flags[2:]], "..256")
