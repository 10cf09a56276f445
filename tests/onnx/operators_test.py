"""What ONNX's node tests leave out, against ONNX Runtime."""

from pathlib import Path

import kerf
import numpy as np
from models import OnnxCase, floats, ints, save

ENCODER = """(float[N,T,16] x, float[N,T] mask) => (float[N,T,16] y) {
  one = Constant<value = float {1}>()
  half = Constant<value = float[1] {0.5}>()
  two = Constant<value = float {2}>()
  root = Sqrt(two)
  mean = ReduceMean<axes = [-1]>(x)
  centred = Sub(x, mean)
  squares = Pow(centred, two)
  variance = ReduceMean<axes = [-1]>(squares)
  shifted = Add(variance, half)
  deviation = Sqrt(shifted)
  normal = Div(centred, deviation)
  scaled = Div(normal, root)
  curve = Erf(scaled)
  gate = Add(curve, one)
  gated = Mul(normal, gate)
  active = Mul(gated, half)
  shape = Shape(x)
  first = Gather(shape, leading)
  split = Concat<axis = 0>(first, heads)
  parts = Reshape(active, split)
  v = Transpose<perm = [0, 2, 1, 3]>(parts)
  k = Transpose<perm = [0, 2, 3, 1]>(parts)
  small_q = Mul(v, half)
  small_k = Mul(k, half)
  pairs = MatMul(small_q, small_k)
  bias = Unsqueeze(mask, middle)
  scores = Add(pairs, bias)
  shares = Softmax(scores)
  is_blind = IsNaN(shares)
  weights = Where(is_blind, zero, shares)
  mixed = MatMul(weights, v)
  steps = Transpose<perm = [0, 2, 1, 3]>(mixed)
  y = Reshape(steps, shape)
}"""


def save_encoder():
    constants = {"leading": ints(0, 1), "heads": ints(2, -1), "middle": ints(1, 2)}
    return save(ENCODER, opset=17, zero=ints(0, dtype="float32"), **constants)


class Compiling(OnnxCase):
    def test_shape_arithmetic_leaves_sizes_free(self):
        calls = [[floats(n, t, 16), floats(n, t)] for n, t in ((2, 5), (3, 9), (1, 40), (4, 1))]
        calls[2][1][:] = -np.inf
        self.assert_as_runtime(save_encoder(), *calls, dump_dir="dumps")
        self.assertEqual(len(list(Path("dumps").iterdir())), 2)

    def test_spelled_out_formulas_reach_the_fused_kernels(self):
        text = self.kerf("ir", save_encoder(), "--shape", "x=2,5,16", "--after", "simplify")
        for op in "normalize", "gelu", "attention":
            self.assertIn(f" = {op} ", text)
        self.assertNotIn(" = mul ", text)

    def test_channels_first_costs_no_transposes_inside(self):
        graph = """(float[1,8,12,12] x) => (float[1,8,12,12] y) {
          a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
          c = BatchNormalization(a, b, b, b, variance)
          d = Relu(c)
          e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
          f = Resize<mode = "linear">(e, "", scales)
          pooled = GlobalAveragePool(f)
          excited = Mul(f, pooled)
          g = Add(excited, d)
          h = Pad<mode = "reflect">(g, widths)
          y = Conv(h, w)
        }"""
        weights = {"w": floats(8, 8, 3, 3), "b": floats(8), "variance": floats(8) ** 2}
        scales, widths = ints(1, 1, 2, 2, dtype="float32"), ints(0, 0, 1, 1, 0, 0, 1, 1)
        self.assert_as_runtime(
            save(graph, scales=scales, widths=widths, **weights), [floats(1, 8, 12, 12)]
        )
        text = self.kerf("ir", "model.onnx", "--after", "propagate-layouts")
        self.assertEqual(
            sum("transpose" in row and "f32[1," in row for row in text.splitlines()), 2
        )

    def test_a_long_vocoder_convolution_at_any_length(self):
        graph = """(float[1,128,T] x) => (float[1,128,T] y) {
          y = Conv<dilations = [3], pads = [9, 9]>(x, w)
        }"""
        calls = [[floats(1, 128, length)] for length in (900, 1301, 1, 14, 2000)]
        self.assert_as_runtime(save(graph, w=floats(128, 128, 7)), *calls)

    def test_sizes_that_depend_on_values(self):
        graph = """(float[N] x, float[6] table) => (float[A] a, float[B,2] b, float[C] c) {
          weighted = Mul(x, w)
          total = ReduceSum(weighted)
          count = Cast<to = 7>(total)
          a = Slice(table, zero, count)
          shape = Concat<axis = 0>(count, two)
          b = Expand(total, shape)
          back = Neg(count)
          c = Slice(table, back, two, zero)
        }"""
        path = save(graph, w=np.ones(9, "float32"), zero=ints(0), two=ints(2))
        calls = [[np.full(9, n / 9 + 0.01, "float32"), floats(6)] for n in (3, 0, 5, 2500, 1)]
        self.assert_as_runtime(path, *calls)

    def test_an_input_that_decides_a_shape(self):
        path = save("(float[12] x, int64[2] s) => (float[A,B] y) { y = Reshape(x, s) }")
        self.assert_as_runtime(path, [floats(12), ints(3, 4)], [floats(12), ints(-1, 2)])


class Structure(OnnxCase):
    def test_functions_call_functions_with_attributes(self):
        functions = """
        <domain: "own", opset_import: ["": 20]> Leak <slope> (x) => (y) {
          y = LeakyRelu<alpha: float = @slope>(x)
        }
        <domain: "own", opset_import: ["": 20, "own": 1]> Twice <by> (x) => (y) {
          h = own.Leak<slope: float = @by>(x)
          y = own.Leak(h)
        }"""
        graph = "(float[5] x) => (float[5] y) { y = own.Twice<by = 0.5>(x) }"
        self.assert_as_runtime(save(graph, functions=functions), [floats(5)])

    def test_a_loop_with_a_branch_stops_when_its_values_say(self):
        graph = """(float[2,100] x) => (float[2,100] last, float[K] norms) {
          last, norms = Loop(most, yes, x) <body = b (int64 i, bool go, float[2,100] h)
              => (bool again, float[2,100] next, float norm) {
            norm = ReduceL2<keepdims = 0>(h)
            is_small = Less(norm, ten)
            next = If(is_small) <
              then_branch = t () => (float[2,100] p) { u = Tanh(w)  p = MatMul(h, u) },
              else_branch = e () => (float[2,100] q) { q = Add(h, h) }>
            again = Less(norm, limit)
          }>
        }"""
        numbers = {"most": np.int64(30), "ten": np.float32(10), "limit": np.float32(5000)}
        path = save(graph, yes=True, w=floats(100, 100), **numbers)
        self.assert_as_runtime(path, [floats(2, 100) / 100], [floats(2, 100) * 50])
        self.assertRegex(self.kerf("ir", path), r"prepare %w")

    def test_sequences_inside_a_graph(self):
        graph = """(float[N,7] x) => (float[N,A] y, int64 count) {
          parts = SplitToSequence<axis = 1>(x, three)
          end = SequenceAt(parts, last)
          more = SequenceInsert(parts, end, one)
          fewer = SequenceErase(more, zero)
          y = ConcatFromSequence<axis = 1>(fewer)
          count = SequenceLength(more)
        }"""
        numbers = dict(zip(("last", "zero", "one", "three"), ints(-1, 0, 1, 3)))
        self.assert_as_runtime(save(graph, **numbers), [floats(2, 7)], [floats(3, 7)])


class Microsoft(OnnxCase):
    def check(self, node, outputs, **arrays):
        """Arrays with capital names are inputs, and the others initializers."""
        inputs = {name: x for name, x in arrays.items() if name[0].isupper()}
        types = {"float32": "float", "int32": "int32", "int64": "int64"}
        ports = ", ".join(
            f"{types[x.dtype.name]}{list(x.shape)} {name}" for name, x in inputs.items()
        )
        graph = f"({ports}) => ({outputs}) {{ {node.replace('= ', '= com.microsoft.', 1)} }}"
        with self.subTest(node):
            path = save(graph, **{name: x for name, x in arrays.items() if name not in inputs})
            self.assert_as_runtime(path, list(inputs.values()))

    def test_attention(self):
        given = {"X": floats(2, 3, 8), "w": floats(8, 24) / 3, "b": floats(24)}
        for mask in [3, 2], [3, 2, 1, 0], [[1, 1, 0], [0, 1, 1]], np.tri(3) + np.zeros((2, 1, 1)):
            node = "y = Attention<num_heads=2>(X, w, b, M)"
            self.check(node, "float[2,3,8] y", M=np.array(mask, "int32"), **given)
        node = 'y, z = Attention<num_heads=2, unidirectional=1, scale=0.3>(X, w, b, "", P)'
        self.check(node, "float[2,3,8] y, float[2,2,2,7,4] z", P=floats(2, 2, 2, 4, 4), **given)

    def test_multi_head_attention(self):
        given = {"Q": floats(2, 3, 8), "K": floats(2, 3, 8), "V": floats(2, 3, 8), "b": floats(24)}
        mask = np.array([[1, 1, 0], [1, 0, 0]], "int32")
        node = "y = MultiHeadAttention<num_heads=2>(Q, K, V, b, M, B)"
        self.check(node, "float[2,3,8] y", M=mask, B=floats(1, 2, 3, 3), **given)
        node = (
            'y, k, v = MultiHeadAttention<num_heads=2, unidirectional=1>(Q, K, V, b, "", "", P, R)'
        )
        outputs = "float[2,3,8] y, float[2,2,8,4] k, float[2,2,8,4] v"
        self.check(node, outputs, P=floats(2, 2, 5, 4), R=floats(2, 2, 5, 4), **given)

    def test_group_query_attention(self):
        angles = floats(20, 8)
        for steps, past, options in (
            (5, 0, ""),
            (1, 6, ", local_window_size=3"),
            (3, 4, ", rotary_interleaved=1"),
        ):
            node = (
                f"y, k, v = GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1{options}>"
            )
            self.check(
                node + "(Q, K, V, P, R, L, total, cos, sin)",
                "float[1,S,64] y, float[1,2,T,16] k, float[1,2,T,16] v",
                **{name: floats(1, steps, width) for name, width in zip("QKV", (64, 32, 32))},
                **{name: floats(1, 2, past, 16) for name in "PR"},
                L=ints(past + steps - 1, dtype="int32"),
                total=np.int32(past + steps),
                cos=np.cos(angles),
                sin=np.sin(angles),
            )

    def test_rotary_embedding(self):
        tables = {"c": floats(9, 2), "s": floats(9, 2), "X": floats(2, 3, 8)}
        for positions in ints(4), ints([0, 1, 2], [5, 3, 8]):
            self.check("y = RotaryEmbedding(X, P, c, s)", "float[2,3,8] y", P=positions, **tables)

    def test_normalizations_and_activations(self):
        given = {"X": floats(2, 3, 8), "S": floats(2, 3, 8), "g": floats(8), "b": floats(8)}
        for node in (
            "SkipLayerNormalization(X, S, g, b, b)",
            "SkipSimplifiedLayerNormalization(X, S, g)",
            "BiasGelu(X, b)",
            "FastGelu(X, b)",
            "QuickGelu(X)",
        ):
            self.check(f"y = {node}", "float[2,3,8] y", **given)
        self.check("y = FusedMatMul<alpha=0.5, transB=1>(X, S)", "float[2,3,3] y", **given)
        ids = {name: ints([1, 1, 0], [1, 0, 0], dtype="int32") for name in ("I", "T", "M")}
        tables = {name: floats(4, 8) for name in "uvw"} | {"g": floats(8), "b": floats(8)}
        node = "y, n = EmbedLayerNormalization(I, T, u, v, w, g, b, M)"
        self.check(node, "float[2,3,8] y, int32[2] n", **ids, **tables)


class Refusals(OnnxCase):
    def test_one_error_lists_every_operator_that_is_lacking(self):
        graph = "(float[2] x) => (float[2] y) { a = own.Magic(x)  b = Relu(a)  y = RoiAlign(b) }"
        self.assert_refused(
            ["summary", save(graph)], "model.onnx", '"own.Magic" (in the node "a")', "RoiAlign"
        )
        self.assertEqual(
            kerf.load(save(graph.replace("own.Magic", "Abs")), outputs=["b"]).predict(-np.ones(2))[
                0
            ],
            1,
        )

    def test_each_names_its_cause(self):
        loops = '<domain: "own", opset_import: ["own": 1]> F (x) => (y) { y = own.F(x) }'
        doubling = "".join(
            f'<domain: "own", opset_import: ["": 20, "own": 1]> F{i} (x) => (y)'
            + (f" {{ h = own.F{i - 1}(x)  y = own.F{i - 1}(h) }}" if i else " { y = Abs(x) }")
            for i in range(28)
        )
        np.savez("x.npz", x=floats(2))
        for body, more, cause in (
            ("a = Add(x, y)  y = Abs(a)", {}, "cyclic"),
            ("y = own.F(x)", {"functions": loops}, "inside one another"),
            ("y = own.F27(x)", {"functions": doubling}, "limit is 200000"),
            ("y = Abs(x)", {"opset": 6}, "opset 6"),
            ("y = Abs<magic = 1>(x)", {}, '"magic"'),
            ("y = Cast<to = 17>(x)", {}, "FLOAT8E4M3FN"),
            ("y = MatMul(x, w)", {"w": floats(3, 2)}, 'Node "y" (MatMul)'),
        ):
            path = save(f"(float[2] x) => (float[2] y) {{ {body} }}", **more)
            self.assert_refused(["run", path, "--input", "x.npz", "--output", "y.npz"], cause)

    def test_a_truncated_file(self):
        Path("cut.onnx").write_bytes(Path(save_encoder()).read_bytes()[:500])
        self.assert_refused(["summary", "cut.onnx"], "cut.onnx", "truncated")
