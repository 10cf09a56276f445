"""Compiles and runs the manual's C++, and runs its Python. tests/package has its build files."""

import re
from pathlib import Path

import numpy as np
from cli_case import CliCase, code_blocks, import_kerf, needs
from workspace import ROOT

DIST = ROOT / "bazel-bin/dist"

PRELUDE = """
#include <algorithm>
#include <iostream>
#include "kerf/kerf.h"
namespace L = kerf::layers;
using kerf::Array, kerf::Input, kerf::Layer, kerf::Tensor, kerf::Tensors;
"""
IMAGES = "Array images = Array::Zeros({4, 28, 28, 1}), labels({4}, {1, 2, 3, 4});"
TABLE = "Array x = Array::Zeros({20, 784}), y = Array::Zeros({20});"
MODEL = """
kerf::Sequential model({Input({3}), L::Dense(1, {.name = "dense"})});
model.Compile({.loss = "mse"});
Array x = Array::Zeros({20, 3}), y = Array::Zeros({20, 1}), batch_x = x, batch_y = y;
"""
FILES = MODEL + 'model.Save("model.keras"); model.SaveWeights("model.weights.h5");'
SCALE = "struct Scale : Layer { Tensor Call(const Tensor& x) override { return x; } };"

# For each block of a page, what it takes for granted, with @ for the block itself.
CONTEXTS = {
    "README.md": [IMAGES + "@"],
    "docs/models.md": [
        IMAGES + "@",
        "Tensor q = Input({4, 8}), k = q, x = q; @",
    ],
    "docs/tensors.md": [
        "@",
        "Array xs = Array::Zeros({2, 3}), ys = Array::Zeros({2, 1}); @",
        *"@@@",
    ],
    "docs/sizes.md": [*"@@"],
    "docs/layers.md": ["@", "Tensor source = Input({5, 2}), target = source, ids = Input({5}); @"],
    "docs/data.md": [
        """std::ofstream("customers.csv") << "age,town,left\\n30,Leeds,0\\n,York,1\\n50,York,0";
        std::ofstream("new.csv") << "town,age\\nYork,";
        Tensor x = Input({3});
        kerf::Ref<kerf::Model> model = kerf::Make<kerf::Model>(x, L::Dense(1)(x));
        model->Compile({.loss = "mse"}); @"""
    ],
    "docs/custom-layers.md": [
        "Tensor x = Input({2}); @",
        "@ kerf::Make<Classifier>()(Array::Zeros({1, 4}));",
        "@ L::RNN(kerf::Make<Decay>())(Array::Zeros({1, 3, 2}));",
        "struct Rounded : Layer { @ }; kerf::Make<Rounded>()(Array::Zeros({1, 2}));",
        "@ kerf::Make<Sorted>()(Array::Zeros({1, 2}));",
        "@ dense(Array::Zeros({1, 2}));",
    ],
    "docs/training.md": [
        TABLE + "Array test_x = x, test_y = y; @",
        MODEL + "@",
        """Tensor a = Input({2}, {.name = "title"}), b = Input({2}, {.name = "body"});
        kerf::Model model({{"title", a}, {"body", b}},
            {L::Dense(1, {.activation = "sigmoid", .name = "is_spam"})(a), L::Dense(1)(b)});
        Array titles = Array::Zeros({4, 2}), bodies = titles;
        Array is_spam = Array::Zeros({4, 1}), priority = is_spam; @""",
        MODEL + "@",
        MODEL + "@ model.Fit(x, y);",
        MODEL + "@",
    ],
    "docs/files.md": [
        FILES + 'std::ofstream("model.json") << model.ToJson(); { @ }',
        SCALE
        + """Tensor x = Input({2}), text = L::Identity({.name = "text_vectorization"})(x);
        kerf::Model(x, L::Dense(1, {.name = "logits"})(text)).Save("model.keras"); @""",
        "{ @ static_cast<void>(registered); }",
        MODEL
        + 'kerf::SaveNpz("train.npz", {{"x0", x}}); auto* own = &model; { auto* model = own; @ }',
        MODEL
        + 'std::ofstream("new.csv") << "a,b,c\\n1,2,3";'
        + "auto* own = &model; { auto* model = own; @ }",
        "@",
    ],
    "docs/onnx.md": [
        """Array images = Array::Zeros({4, 8, 8, 3}), labels({4}, {0, 1, 1, 0});
        kerf::Sequential({Input({8, 8, 3}), L::Conv2D(4, 3, {.name = "stem"}), L::Flatten()})
            .Save("base.onnx"); @"""
    ],
    "docs/quantization.md": [
        """Array images = Array::Zeros({4, 8, 8, 3}), labels({4}, {0, 1, 1, 0});
        kerf::Sequential model({Input({8, 8, 3}), L::Flatten(), L::Dense(2)}); @"""
    ],
    "docs/inspection.md": [MODEL + "@"],
}
TABLE_CONTEXT = """
Tensor x = Input({2, 3}), y = L::Dense(1, {.name = "head"})(x);
kerf::Model model(x, y);
Array xs = Array::Zeros({4, 2, 3}), ys = Array::Zeros({4, 2, 1});
"""


class Snippets(CliCase):
    @needs("g++")
    def test_the_cpp_compiles_and_runs(self):
        scopes = []
        for page in ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")):
            contexts = CONTEXTS.get(str(page.relative_to(ROOT)), [])
            blocks = code_blocks(page, "cpp")
            self.assertEqual(len(blocks), len(contexts), f"{page} needs a context for each block")
            for block, context in zip(blocks, contexts):
                scopes.append(context.replace("@", "\n" + re.sub("#include.*", "", block)))
        cells = re.findall(
            r"^\| `.*?` \| `(.*?)` \|", (ROOT / "docs/from-keras.md").read_text(), re.M
        )
        self.assertGreater(len(cells), 10)
        scopes.append(TABLE_CONTEXT + "".join(f"static_cast<void>({cell});\n" for cell in cells))

        body = "".join(f"{{\n{scope}\n}}\n" for scope in scopes)
        Path("manual.cc").write_text(f"#include <fstream>{PRELUDE}int main() {{\n{body}}}")
        Path("train-images-idx3-ubyte.gz").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 1, 7]))
        flags = [f"-I{DIST}/include", f"-L{DIST}/lib", f"-Wl,-rpath,{DIST}/lib", "-lkerf"]
        self.call("g++", "-std=c++20", "manual.cc", *flags)
        self.call("./a.out")

    def test_the_python_that_needs_no_keras_runs(self):
        """tests/python/with_keras.py runs the rest."""
        x, y = np.ones((40, 3), "float32"), np.zeros(40)
        dense = ("Dense", {"units": 2, "activation": "softmax"})
        self.with_weights(self.sequential([None, 3], dense), x, np.ones((40, 2)))
        import_kerf()
        blocks = [
            b for b in code_blocks(ROOT / "docs/python.md", "python") if "keras_model" not in b
        ]
        self.assertTrue(blocks)
        for block in blocks:
            exec(block, {"x": x, "y": y})
