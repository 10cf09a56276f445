#include "kerf/tensor/transforms.h"

#include <cmath>
#include <random>

#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/linalg.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/random.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;

TEST(Vmap, MapsTheAxesThatItIsGiven) {
  const Array a = Floats({2, 3}, {1, 2, 3, 4, 5, 6});
  const auto dot = [](X x, X y) { return Matmul(x, y); };
  EXPECT_TRUE(Near(Vmap(dot)(a, a), {14, 77}));
  EXPECT_TRUE(Near(Vmap(dot, {.in_axes = {1, kUnmapped}})(a, Floats({2}, {1, 10})), {41, 52, 63}));
  const auto [twice, fixed] =
      Vmap([](X x) { return std::pair(2 * x, Ones({1})); }, {.out_axis = -1})(a);
  EXPECT_TRUE(Near(twice, Floats({3, 2}, {2, 8, 4, 10, 6, 12})));
  EXPECT_TRUE(Near(fixed, Floats({1, 2}, {1, 1})));
  EXPECT_EQ(Jit(Vmap(dot))(Array::Zeros({0, 3}), Array::Zeros({0, 3})).shape(), Shape({0}));
}

TEST(Vmap, ExplainsMisfits) {
  const auto add = [](X x, X y) { return x + y; };
  EXPECT_REFUSED(Vmap(add)(Ones({2}), Ones({3})), "argument 1 has 3");
  EXPECT_REFUSED(Vmap(add)(Ones({2}), 1.0), "Make it kUnmapped");
  const Variable total("total", Floats({}, {0}));
  EXPECT_REFUSED(Vmap([&](X x) { total.AssignAdd(x); })(Ones({2})), "cannot assign to \"total\"");
}

TEST(Vmap, GivesEachSampleItsOwnGradient) {
  const Variable w("w", Floats({2}, {1, 2}));
  const auto each = Vmap([&](X x) { return Grad(Square(Matmul(x, w)), w); });
  EXPECT_TRUE(Near(Jit(each)(Floats({2, 2}, {1, 0, 1, 1})), {2, 0, 6, 6}));
}

TEST(Vmap, GivesEachElementItsOwnDraws) {
  const auto draw = Jit(Vmap(Vmap([](X x) { return x + RandomUniform({}); })));
  SetRandomSeed(1);
  const Array first = draw(Array::Zeros({4, 5})), second = draw(Array::Zeros({4, 5}));
  const Tensor sorted = Sort(Reshape(Stack({first, second}), {-1}));
  EXPECT_TRUE(Near(All(sorted[{Range{1}}] > sorted[{Range{0, -1}}]), {1}));
}

TEST(Vmap, KeepsEachElementOutOfTheBranchesAndTripsThatAreNotItsOwn) {
  const Array table = Floats({2}, {10, 20});
  const auto look_up = [&](X i) {
    return Cond(i < 2, [&] { return Take(table, i, 0); }, [] { return Zeros({}); });
  };
  EXPECT_TRUE(Near(Jit(Vmap(look_up))(Integers({3}, {7, 1, 0})), {0, 20, 10}));
  EXPECT_TRUE(Near(Jit(Vmap(look_up))(Integers({2}, {7, 8})), {0, 0}));

  const auto total = [](X gain, X xs) {
    return Sum(Vmap(
        [&](X x) { return Cond(x > 0, [&] { return gain * Sqrt(x); }, [&] { return x; }); })(xs));
  };
  EXPECT_TRUE(Near(Jit(Grad(total))(1.0F, Floats({3}, {-1, 4, 9})), {5}));

  const auto doubled = [](X x) {
    return While([](X y) { return y < 10; }, [](X y) { return 2 * y; }, x);
  };
  EXPECT_TRUE(Near(Jit(Vmap(doubled))(Floats({3}, {1, 50, 3})), {16, 50, 12}));
}

TEST(Jacobian, HasTheResultsAxesAndThenTheArguments) {
  const Array w = Noise({2, 3});
  const auto product = [&](X x) { return Matmul(w, x); };
  EXPECT_TRUE(Near(Jacobian(product)(Ones({3})), w));
  EXPECT_TRUE(Near(Jacobian([&](X x) { return Matmul(x, w); })(Ones({2})), Transpose(w).ToArray()));
  EXPECT_EQ(Jacobian(product)(Ones({3, 4})).shape(), Shape({2, 4, 3, 4}));
  const auto cubic = [](X x, X gain) { return gain * x[0] * x[0] * x[1]; };
  EXPECT_TRUE(Near(Jit(Hessian(cubic))(Floats({2}, {3, 5}), 2.0), Floats({2, 2}, {20, 12, 12, 0})));
  EXPECT_REFUSED(Jacobian(product)(Arange(3)), "needs floats");
  EXPECT_REFUSED(Jvp(product)(Ones({3}), Ones({2})), "tangent must have the shape (3,)");
}

TEST(Jvp, TakesNestsAndVariesOnlyItsArgument) {
  const auto both = [](const Tensors& p) { return Tensors{p["a"] * p["b"], p["a"]}; };
  const Tensors at = {{"a", Tensor(2.0)}, {"b", Tensor(3.0)}};
  EXPECT_TRUE(Near(Jvp(both)(at, at).second[0], {12}));
  EXPECT_TRUE(Near(Vjp(both)(at, Tensors{Tensor(1.0), Tensor(10.0)}).second["a"], {13}));
  EXPECT_TRUE(
      Near(Jit([](X x) { return Jvp([&](X y) { return x * y; })(x, x).second; })(3.0F), {9}));
}

// Smooth functions from 3×4 doubles to others, but for the edges of their conditions. The
// transforms and control flow are among their parts, and so get nested in each other.
class RandomFunctions {
 public:
  using Function = std::function<Tensor(X)>;

  explicit RandomFunctions(uint32_t seed) : random_(seed) {}

  Tensor Numbers(const Shape& shape = {3, 4}) {
    Array array = Array::Uninitialized(shape, DType::kFloat64);
    for (double& x : array.values<double>()) x = std::uniform_real_distribution(-1.0, 1.0)(random_);
    return array;
  }

  Function Make(int depth) {
    const Function first = Plain(), second = depth > 0 ? Round(Make(depth - 1)) : Plain();
    return [=](X x) { return Tanh(second(first(x))); };
  }

 private:
  Function OneOf(const std::vector<Function>& choices) {
    return choices[random_() % choices.size()];
  }

  Function Plain() {
    const Tensor w = Numbers({4, 4}), c = Numbers(), kernel = Numbers({2, 4, 4});
    return OneOf({
        [=](X x) { return Sin(x * c) + Exp(x) * x[0]; },
        [=](X x) { return Matmul(x, w); },
        [=](X x) { return Transpose(Matmul(w, Transpose(x))); },
        [=](X x) { return Matmul(Matmul(x, Transpose(x)), c); },
        [=](X x) { return Softmax(x, 0) + Standardize(x, 1, 0.1).value; },
        [=](X x) { return Cumsum(Flip(x, 0), 1) / (2 + Mean(Square(x))); },
        [=](X x) {
          return Concatenate(
              {Pad(x, {{0, 0}, {1, 0}})[{kAll, Range{0, 5, 2}}], c[{kAll, Range{0, 1}}]}, 1);
        },
        [=](X x) { return x * Take(c, ArgMax(x, 0)[{Range{0, 3}}], 0) + Sort(x + 3 * c); },
        [=](X x) { return Conv(x[{kNewAxis}], kernel, {.padding = "same"})[0]; },
        [=](X x) {
          return Conv(c[{kNewAxis, kAll, Range{0, 1}}], x[{kAll, kNewAxis}],
                      {.padding = "same"})[0];
        },
        [=](X x) { return AveragePool(x[{kNewAxis}], 2, {.strides = 1, .padding = "same"})[0]; },
        [=](X x) { return Solve(Tanh(x[{kAll, Range{1}}]) + 4 * Eye(3), x); },
        [=](X x) { return CustomGradient(Sin(x), {x}, [&](X dy) { return dy * Cos(x); }); },
    });
  }

  Function Round(const Function& f) {
    const Tensor c = Numbers(), steps = Numbers({2, 4});
    return OneOf({
        [=](X x) { return Jvp(f)(x, x * c).second; },
        [=](X x) { return Vjp(f)(x, x + c).second; },
        [=](X x) { return Mean(Vmap(f)(Stack({x, x * c})), 0); },
        [=](X x) { return x * Sum(Jacobian([&](X row) { return f(x * row)[0]; })(x[1]), 0); },
        [=](X x) { return Cond(Sum(x * c) > 0, [&] { return f(x); }, [&] { return x * c; }); },
        [=](X x) {
          const auto step = [&](const Tensors& h, const Tensors& s) {
            return Scanned{f(h.leaf() + s.leaf() * x), h};
          };
          const Scanned scanned = Scan(step, c, steps * x[0]);
          return scanned.carry.leaf() + scanned.output.leaf()[1];
        },
        [=](X x) { return While([&](X y) { return Sum(y * c) > 0; }, f, x, 2); },
    });
  }

  std::mt19937 random_;
};

TEST(RandomFunctions, AgreeWithLoopsWithEachOtherAndWithFiniteDifferences) {
  constexpr double kStep = 1e-7;
  for (uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomFunctions random(seed);
    const RandomFunctions::Function f = random.Make(seed % 4 == 0 ? 1 : 2);
    const Tensor xs = random.Numbers({3, 3, 4}), v = random.Numbers(), u = random.Numbers();
    const RuntimeOptions options = {seed % 8 == 0 ? Backend::kAuto : Backend::kReference};
    const auto value = Jit(f, options);
    const auto pull = Jit([&](X x) { return Vjp(f)(x, u).second; }, options);
    const auto loop = [&](const auto& each) {
      return Stack({each(xs[0]), each(xs[1]), each(xs[2])}).ToArray();
    };

    EXPECT_TRUE(Near(Jit(Vmap(f), options)(xs), loop(value)));
    EXPECT_TRUE(Near(Jit(Vmap(pull), options)(xs), loop(pull)));
    EXPECT_TRUE(Near(Jit(Vjp(Vmap(f)), options)(xs, Stack({u, u, u})).second, loop(pull)));
    const Tensor x = xs[0], pushed = Jit(Jvp(f), options)(x, v).second;
    EXPECT_TRUE(Near(Sum(pushed * u), Sum(pull(x) * v).ToArray()));
    EXPECT_TRUE(
        Near(pushed, ((value(x + kStep * v) - value(x - kStep * v)) / (2 * kStep)).ToArray()));
  }
}

}  // namespace
}  // namespace kerf::test
