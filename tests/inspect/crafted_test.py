"""IR that no trace makes, but a person can write, gives the right answer or a refusal."""

from pathlib import Path

import numpy as np
from cli_case import CliCase

NAN = float("nan")
ONE_STEP = "(%a: f32[], %e: f32[]) { %s = add %a, %e : f32[] return %s }"

# Each has the program, its inputs, and its outputs or the words of its refusal.
RUNS = {
    "a second derivative through a scan in a custom gradient, which is x⁴": (
        """func (%x: f32[], %s: f32[2]) {
          %0 = custom_gradient %x, %x, %s : f32[] (%d: f32[], %y: f32[], %i: f32[], %q: f32[2]) {
            %g, %h = scan %i, %q {carries=1, length=2} : f32[], f32[2] (%a: f32[], %e: f32[]) {
              %m = mul %a, %a : f32[] return %m, %m }
            return %g, %q }
          %1 = gradient %0, %x : f32[] %2 = gradient %1, %x : f32[] return %1, %2 }""",
        [2, [0, 0]],
        [16, 32],
    ),
    "a scan that reads none of its operands": (
        """func (%x: f32[3]) {
          %0 = scan %x {length=3} : f32[3] (%e: f32[]) { %c = constant 1 : f32[] return %c }
          return %0 }""",
        [[5, 6, 7]],
        [[1, 1, 1]],
    ),
    "a layout that no kernel chose": (
        """func (%x: f32[1,2]) {
          %0 = reorder %x : f32[1,2]{ba} %1 = reorder %0 : f32[1,2] return %1 }""",
        [[[1, 2]]],
        [[[1, 2]]],
    ),
    "a NaN after a window's largest": (
        """func (%x: f32[1,4,1]) {
          %0, %1 = max_pool %x {window=[4], strides=[4], low=[0], high=[0]} : f32[1,1,1], u8[1,1,1]
          return %0, %1 }""",
        [[[[1], [9], [NAN], [2]]]],
        [NAN, 0],
    ),
    "Winograd's convolution of no images": (
        """func (%x: f32[1], %w: f32[16,1,1]) {
          %0 = broadcast %x {axes=[3]} : f32[0,4,4,1]
          %1 = winograd_conv %0, %w {low=[0,0], high=[0,0]} : f32[0,2,2,1] return %1 }""",
        [[1], np.ones((16, 1, 1))],
        [np.zeros((0, 2, 2, 1))],
    ),
    "an unknown size in a body": (
        """func (%x: f32[1,1]) {
          %0 = scan %x {length=1} : f32[1,64] (%e: f32[?]) { %r = reshape %e : f32[64] return %r }
          return %0 }""",
        [[[1]]],
        "known sizes",
    ),
    "a scan of unknown length": (
        f"""func (%c: f32[], %x: f32[1]) {{
          %0 = scan %c, %x {{carries=1, length=?}} : f32[] {ONE_STEP} return %0 }}""",
        [0, [1]],
        "no length",
    ),
}


class Crafted(CliCase):
    def test_runs(self):
        command = ["run", "it.kir", "--input", "x.npz", "--output", "y.npz", "--backend", "llvm"]
        for name, (text, inputs, want) in RUNS.items():
            Path("it.kir").write_text(text)
            np.savez("x.npz", **{f"x{i}": np.float32(x) for i, x in enumerate(inputs)})
            if isinstance(want, str):
                self.assert_refused(command, want)
                continue
            self.kerf(*command)
            for got, each in zip(np.load("y.npz").values(), want, strict=True):
                np.testing.assert_array_equal(got, each, name)

    def test_kernels_are_not_chosen_for_what_is_empty(self):
        for op, later in (
            ("reduce_sum %x {axes=[0]} : f32[0]", "fuse-loops"),
            ("dot %x, %x {lhs_contract=[0], rhs_contract=[0]} : f32[0,0]", "choose-kernels"),
        ):
            Path("it.kir").write_text(f"func (%x: f32[2000,0]) {{ %0 = {op} return %0 }}")
            self.assert_refused(["opt", "it.kir", "--passes", later], "simplify first")

    def test_a_fusion_with_an_empty_operand_is_not_zero(self):
        fusion = "fusion %x, %e : f32[2] { %1 = neg %x : f32[2] return %1 }"
        Path("it.kir").write_text(f"func (%x: f32[2], %e: f32[0]) {{ %0 = {fusion} return %0 }}")
        self.assertIn("neg", self.kerf("opt", "it.kir", "--passes", "simplify"))

    def test_a_long_chain_of_slices_does_not_overflow_the_stack(self):
        step = "%{} = slice %{} {{start=[0], strides=[1]}} : f32[2]\n"
        chain = "".join(step.format(i + 1, i) for i in range(60_000))
        Path("it.kir").write_text(f"func (%0: f32[2]) {{ {chain} return %60000 }}")
        self.assertIn("fusion", self.kerf("opt", "it.kir", "--passes", "fuse-loops"))
