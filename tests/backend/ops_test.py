"""What Keras's own tests leave out: ops in a compiled step, their gradients, and their errors."""

import copy
import pickle
import unittest

import kerf.keras  # isort: split

import keras
import numpy as np
import scipy.special
import scipy.stats
from keras import ops
from keras_kerf.src.compiled import Compiled
from numpy.testing import assert_allclose, assert_array_equal


def compiled(function):
    return Compiled(function, list)


def both_ways(function):
    return function, compiled(function)


class Tensors(unittest.TestCase):
    def test_numpy_and_dlpack_cannot_change_one(self):
        source = np.arange(4, dtype="float32")
        x = ops.convert_to_tensor(source)
        source[0] = np.array(x)[1] = np.from_dlpack(x)[2] = x.numpy()[3] = 9
        with self.assertRaisesRegex(ValueError, "read-only"):
            np.asarray(x)[0] = 9
        assert_array_equal(x, [0, 1, 2, 3])

    def test_one_is_made_from_dlpack_alone(self):
        class Foreign:
            __dlpack__ = np.arange(3).__dlpack__

        assert_array_equal(ops.convert_to_tensor(Foreign()), [0, 1, 2])

    def test_copies_keep_their_type(self):
        for dtype in "bfloat16", "float64", "int64", "bool":
            variable = keras.Variable(np.ones(2), dtype=dtype)
            for made in pickle.loads(pickle.dumps(variable)), copy.deepcopy(variable):
                made.assign(np.zeros(2))
                self.assertEqual((made.value.dtype.name, variable.numpy().all()), (dtype, True))

    def test_a_value_that_was_read_stays_as_it_was(self):
        variable = keras.Variable(np.ones(1 << 16, "float32"))
        before, doubled = variable.value, variable * 2
        compiled(lambda: variable.assign_add(1))()
        assert_array_equal([before[0], doubled[0], variable[0]], [1, 2, 2])

    def test_large_integers_are_not_narrowed(self):
        for add_one in both_ways(lambda x: ops.add(x, 1)):
            assert_array_equal(add_one(np.array([1 << 40])), [(1 << 40) + 1])

    def test_indexing_is_numpys(self):
        x = np.arange(120, dtype="float32").reshape(2, 3, 4, 5)
        i, j, s = np.array([[1], [0]]), np.array([-1, 0, 1]), np.s_
        for key in (
            *(s[1, ..., ::-2], s[None, :, -1, None], s[i], s[:, j], s[i, j], s[:, j, j], s[..., j]),
            *(s[i, :, j], s[0, :, j], s[:, 0, j], s[:, j, None, j], s[:, j, ..., j, 0], s[[]]),
            *(s[x > 100], s[:, np.array([True, False, True])], s[:, 5:9], s[()]),
        ):
            with self.subTest(key=key):
                assert_array_equal(ops.convert_to_tensor(x)[key], x[key], strict=True)


class Errors(unittest.TestCase):
    def test_an_index_out_of_range_names_the_line(self):
        def look_up(table, index):
            return ops.take(table, index)

        line = look_up.__code__.co_firstlineno + 1
        with self.assertRaisesRegex(kerf.Error, rf"ops_test.py:{line}\b"):
            compiled(look_up)(np.ones(3), np.array([3]))

    def test_what_needs_numbers_says_so(self):
        for function, words in [
            (lambda x: x if ops.sum(x) > 0 else -x, "ops.cond"),
            (ops.svd, "cannot compile svd.*run_eagerly"),
            (lambda x: ops.unique(x, axis=0), "cannot compile unique"),
        ]:
            with self.assertRaisesRegex(kerf.Error, words):
                compiled(function)(np.eye(2))

    def test_a_label_past_the_classes_is_refused(self):
        with self.assertRaisesRegex(kerf.Error, "label is 2.*2 classes"):
            ops.sparse_categorical_crossentropy(np.array([2]), np.array([[0.5, 0.5]]))


class ControlFlow(unittest.TestCase):
    def test_loops_and_branches_on_a_programs_inputs(self):
        def collatz(n):
            def step(n, count):
                return ops.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

            return ops.while_loop(lambda n, _: n > 1, step, (n, 0), maximum_iterations=n + 80)[1]

        for run in both_ways(collatz):
            self.assertEqual([int(run(np.int32(n))) for n in (1, 6, 27)], [0, 8, 107])

    def test_a_sum_that_starts_at_zero_takes_its_terms_type(self):
        def total(x, n):
            return ops.fori_loop(0, n, lambda i, sum: sum + ops.take(x, i), 0)

        for run in both_ways(total):
            self.assertEqual(float(run(np.array([0.5, 0.25, 4]), np.int32(2))), 0.75)

    def test_switch_clamps(self):
        choose = compiled(lambda i, x: ops.switch(i, [ops.abs, ops.square, ops.negative], x))
        found = [float(choose(np.int32(i), np.float32(-3))) for i in (-1, 0, 1, 2, 5)]
        self.assertEqual(found, [3, 3, 9, 3, 3])

    def test_assignments_in_loops_and_branches(self):
        total = keras.Variable(0.0)

        def add_positive(xs):
            def step(_, x):
                ops.cond(x > 0, lambda: total.assign_add(x), lambda: total.value)
                return None, None

            ops.scan(step, None, xs)

        def statelessly(xs):
            with keras.StatelessScope() as scope:
                add_positive(xs)
            return scope.get_current_value(total)

        xs = np.array([1, -2, 4], "float32")
        for add, add_statelessly in zip(both_ways(add_positive), both_ways(statelessly)):
            total.assign(10)
            self.assertEqual((float(add_statelessly(xs)), float(total)), (15, 10))
            add(xs)
            self.assertEqual(float(total), 15)


class Gradients(unittest.TestCase):
    def assert_matches_differences(self, function, x):
        x = np.asarray(x, "float64")

        def total(x):
            return ops.sum(function(ops.cast(x, "float64")))

        nudges = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
        expected = [(float(total(x + h)) - float(total(x - h))) / 2e-6 for h in nudges]
        for gradient in both_ways(ops.grad(function)):
            found = gradient(ops.cast(x, "float64"))
            assert_allclose(np.ravel(found), expected, rtol=1e-3, atol=1e-4)

    def test_against_differences(self):
        x = np.random.default_rng(0).normal(size=(3, 3))
        for name, function in {
            "scan": lambda x: ops.scan(lambda c, row: (ops.sin(c * row), c), x[0], x)[1],
            "while": lambda x: ops.while_loop(lambda y: y[0, 0] < 9, ops.exp, x, 2),
            "cond": lambda x: ops.cond(x[0, 0] > 0, lambda: x**3, lambda: ops.log(-x)),
            "map": lambda x: ops.vectorized_map(lambda row: row @ x, x),
            "remat": keras.remat(lambda x: ops.tanh(x @ x)),
            "prefixes": lambda x: ops.associative_scan(ops.multiply, x),
            "gather": lambda x: x[[0, 0, 2], [1, 1, 0]] ** 2,
            "update": lambda x: ops.slice_update(x, (1, 1), x[:2, :2] ** 2) * x,
            "segments": lambda x: ops.segment_max(x, np.array([0, 1, 0]), 2) ** 2,
            "logdet": ops.logdet,
            "fft": lambda x: ops.fft((x, x**2))[1] * x,
            "erfinv": lambda x: ops.erfinv(ops.tanh(x)),
            "warp": lambda x: ops.image.map_coordinates(x, ops.abs(x[:2]), 1),
            "ctc": lambda x: ops.ctc_loss(
                np.array([[2, 1]]), x[None], np.array([2]), np.array([3])
            ),
            "second": lambda x: ops.grad(lambda y: ops.sin(y) * y)(x),
        }.items():
            with self.subTest(name):
                self.assert_matches_differences(function, x)

    def test_slopes_at_kinks_are_jaxs(self):
        for function, slope in [
            *((ops.abs, 1), (ops.relu, 0), (ops.leaky_relu, 1), (ops.celu, 1), (ops.selu, 1.7581)),
            (lambda x: ops.maximum(x, 0), 0.5),
            (lambda x: ops.clip(x, -1, 0), 0.5),
            (lambda x: ops.logaddexp(x, 0), 0.5),
        ]:
            assert_allclose(ops.grad(function)(ops.zeros(())), slope, rtol=1e-4)

    def test_a_custom_gradient_is_used(self):
        @ops.custom_gradient
        def rounded(x, scale):
            return ops.round(x) * scale, lambda upstream: (upstream * scale, None)

        for gradient in both_ways(ops.grad(lambda x: rounded(x, ops.array(3.0)) ** 2)):
            assert_allclose(gradient(np.array([0.9, 2.2], "float32")), [18, 36])


class Numbers(unittest.TestCase):
    def test_draws_have_their_distributions(self):
        random, stats, shape = keras.random, scipy.stats, (20000,)
        for draw, law in [
            (lambda seed: random.uniform(shape, -1, 3, seed=seed), stats.uniform(-1, 4)),
            (lambda seed: random.normal(shape, 1, 2, seed=seed), stats.norm(1, 2)),
            (lambda seed: random.truncated_normal(shape, seed=seed), stats.truncnorm(-2, 2)),
            (lambda seed: random.gamma(shape, 0.3, seed=seed), stats.gamma(0.3)),
            (lambda seed: random.gamma(shape, 7, seed=seed), stats.gamma(7)),
            (lambda seed: random.beta(shape, 2, 0.5, seed=seed), stats.beta(2, 0.5)),
            (lambda seed: random.randint(shape, -3, 4, seed=seed), stats.randint(-3, 4)),
            (lambda seed: random.binomial(shape, 20, 0.3, seed=seed), stats.binom(20, 0.3)),
            (
                lambda seed: random.categorical(np.log([[0.8, 0.2]]), shape[0], seed=seed)[0],
                stats.bernoulli(0.2),
            ),
        ]:
            with self.subTest(law.dist.name):
                seeds = random.SeedGenerator(1)
                again = compiled(lambda draw=draw, seeds=seeds: draw(seeds))
                first, second = again(), again()
                points = np.quantile(first, np.linspace(0.01, 0.99, 50), method="lower")
                # Kolmogorov's bound for 20,000 draws is 0.014 at a level of 0.001.
                assert_allclose((first[:, None] <= points).mean(0), law.cdf(points), atol=0.014)
                self.assertLess(abs(np.corrcoef(first, second)[0, 1]), 0.03)

    def test_special_functions(self):
        p = np.concatenate([np.linspace(-1, 1, 41), 1 - np.logspace(-15, -2, 14)])
        assert_allclose(ops.erfinv(ops.cast(p, "float64")), scipy.special.erfinv(p), rtol=1e-12)
        a, x = np.meshgrid([0.01, 1, 30, 2000], [0, 0.1, 25, 900, 2100, 1e6])
        assert_allclose(ops.gammainc(a, x), scipy.special.gammainc(a, x), rtol=1e-6, atol=1e-30)
        assert_allclose(ops.i0(np.array([0, -3, 80.0])), np.i0([0, -3, 80]), rtol=1e-6)
