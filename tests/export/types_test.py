"""Every type goes from a file, through the JIT and through a library, and stays what it was."""

from pathlib import Path

import numpy as np
from cli_case import CliCase, import_kerf, needs

TYPES = {
    "bool": "uint8_t",
    "int8": "int8_t",
    "int16": "int16_t",
    "uint16": "uint16_t",
    "uint32": "uint32_t",
    "uint64": "uint64_t",
    "float16": "uint16_t",
    "float64": "double",
}
SELF_TEST = """
#include "model.h"
static char workspace[MODEL_WORKSPACE_BYTES], scratch[MODEL_SELF_TEST_BYTES];

int main(void) {
  return model_init(workspace, sizeof workspace, NULL) || model_self_test(workspace, scratch) ||
         model_info()->predict->inputs[0].dtype != TYPE;
}
"""


def extremes(dtype):
    if dtype == "bool":
        return np.array([[True, False]])
    limits = np.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)
    return np.array([[limits.min, limits.max]], dtype)


class TypesTest(CliCase):
    def model(self, dtype):
        layers = ("InputLayer", {"dtype": dtype}), ("Identity", {"dtype": dtype})
        config = self.sequential([None, 2], *layers)
        import_kerf().load(config, allow_fresh_weights=True).save("model.keras")
        return "model.keras"

    def compile(self, dtype):
        model = self.model(dtype)
        self.kerf("compile", model, "--output", "libmodel.so", "--cpu", "native")
        return model

    def test_an_input_keeps_its_type_and_all_its_digits(self):
        for dtype, c_type in TYPES.items():
            x = extremes(dtype)
            y = x.astype("float32") if dtype == "float16" else x  # What a layer computes in.
            for model in self.compile(dtype), "./libmodel.so":
                np.testing.assert_array_equal(self.predict(model, x), y, strict=True)
            self.assertIn(f"const {c_type}* in_", Path("model.h").read_text())

    def test_data_of_another_type_is_rounded_to_the_models(self):
        x = np.float32([[2056, 2072]])
        for model in self.compile("bfloat16"), "./libmodel.so":
            np.testing.assert_array_equal(self.predict(model, x), [[2048, 2080]])

    def test_a_table_is_refused_what_the_type_cannot_hold(self):
        for dtype, number in ("int8", 128), ("uint32", -1), ("float16", 70000):
            Path("x.csv").write_text(f"a,b\n1,{number}\n")
            run = ["run", self.model(dtype), "--input", "x.csv", "--output", "y.csv"]
            self.assert_refused(run, f"{dtype} cannot hold")

    @needs("gcc")
    def test_the_self_test_passes(self):
        Path("main.c").write_text(SELF_TEST)
        for dtype in *TYPES, "bfloat16":
            self.compile(dtype)
            linked = "./libmodel.so", "-Wl,-rpath,$ORIGIN"
            self.call("gcc", f"-DTYPE=KERF_{dtype.upper()}", "main.c", *linked)
            self.call("./a.out")
