// Ops, variables, Jit and gradients. Values that are not plain arithmetic are Keras 3.15's.
#include <cmath>
#include <thread>

#include "kerf/graph/network.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/random.h"
#include "tensor/compiled.h"
#include "tensor/logits.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;

Array Sample() { return Floats({2, 3}, {1, -2, 3, -4, 5, -6.5}); }

struct OpCase {
  const char* name;
  Tensor (*op)(X);
  Shape shape;
  std::vector<double> values;
};

std::vector<OpCase> OpCases() {
  // clang-format off
  return {
    {"arithmetic", [](X x) { return (2 * x - 1) / -x; }, {2, 3}, {-1, -2.5, -5. / 3, -2.25, -1.8, -14 / 6.5}},
    {"broadcast", [](X x) { return x[{kAll, 0, kNewAxis}] + Floats({2}, {10, 20}); }, {2, 2}, {11, 21, 6, 16}},
    {"mod", [](X x) { return Mod(x, 2.5); }, {2, 3}, {1, 0.5, 0.5, 1, 0, 1}},
    {"floor_divide", [](X x) { return FloorDivide(x, 2.5); }, {2, 3}, {0, -1, 1, -2, 2, -3}},
    {"integer_floor_divide", [](X x) { return FloorDivide(Cast(x, DType::kInt32), -2); }, {2, 3}, {-1, 1, -2, 2, -3, 3}},
    {"integer_power", [](X x) { return Power(Cast(x, DType::kInt32), 3); }, {2, 3}, {1, -8, 27, -64, 125, -216}},
    {"divide_no_nan", [](X x) { return DivideNoNan(6, Relu(x)); }, {2, 3}, {6, 0, 2, 0, 1.2, 0}},
    {"rounding", [](X x) { return Round(x) + Floor(x) + Ceil(x) * Sign(x); }, {2, 3}, {3, -2, 9, -4, 15, -7}},
    {"logic", [](X x) { return Where(LogicalXor(x > 0, Abs(x) >= 4), x, 0); }, {2, 3}, {1, 0, 3, -4, 0, -6.5}},
    {"is_finite", [](X x) { return Cast(IsFinite(Log(x)), DType::kInt32) + 2 * IsNan(Sqrt(x)); }, {2, 3}, {1, 2, 1, 2, 1, 2}},
    {"sum", [](X x) { return Sum(x, -1, kKeepDims); }, {2, 1}, {2, -5.5}},
    {"prod", [](X x) { return Prod(x, 1); }, {2}, {-6, 130}},
    {"std", [](X x) { return Std(x, 0); }, {3}, {2.5, 3.5, 4.75}},
    {"all", [](X x) { return All(x > -3, 1); }, {2}, {1, 0}},
    {"logsumexp", [](X x) { return LogSumExp(x, 1); }, {2}, {3.132845, 5.000134}},
    {"argmin", [](X x) { return ArgMin(x); }, {}, {5}},
    {"cumsum", [](X x) { return Cumsum(x, 1); }, {2, 3}, {1, -1, 2, -4, 1, -5.5}},
    {"reshape", [](X x) { return Reshape(x, {x.shape(0), -1, 1}); }, {2, 3, 1}, {1, -2, 3, -4, 5, -6.5}},
    {"transpose", [](X x) { return Transpose(x); }, {3, 2}, {1, -4, -2, 5, 3, -6.5}},
    {"reverse_slice", [](X x) { return x[{kEllipsis, Range{.step = -2}}]; }, {2, 2}, {3, 1, -6.5, -4}},
    {"longest_step", [](X x) { return x[{kEllipsis, Range{.step = -(1 << 30)}}]; }, {2, 1}, {3, -6.5}},
    {"flip", [](X x) { return Flip(x, 1)[-1]; }, {3}, {-6.5, 5, -4}},
    {"repeat", [](X x) { return Repeat(x[{kAll, 0}], 2, 0); }, {4}, {1, 1, -4, -4}},
    {"tile", [](X x) { return Tile(x[{kAll, Range{0, 2}}], {1, 2}); }, {2, 4}, {1, -2, 1, -2, -4, 5, -4, 5}},
    {"split_and_stack", [](X x) { return Stack(Split(x, 3, 1))[1]; }, {2, 1}, {-2, 5}},
    {"split_at", [](X x) { return SplitAt(x, {1, 2}, 1)[2]; }, {2, 1}, {3, -6.5}},
    {"pad", [](X x) { return Pad(x, {{0, 0}, {1, 0}}, 9); }, {2, 4}, {9, 1, -2, 3, 9, -4, 5, -6.5}},
    {"take", [](X x) { return Take(x, Integers({2}, {-1, 0}), 1); }, {2, 2}, {3, 1, -6.5, -4}},
    {"take_along_axis_for_each_column", [](X x) { return TakeAlongAxis(x, Integers({1, 1}, {1}), 0); }, {1, 3}, {-4, 5, -6.5}},
    {"take_along_axis_of_one_row", [](X x) { return TakeAlongAxis(x[{Range{0, 1}}], Integers({2, 1}, {2, 0}), 1); }, {2, 1}, {3, 1}},
    {"take_along_axis", [](X x) { return TakeAlongAxis(x, ArgMax(x, 0, kKeepDims), 0); }, {1, 3}, {1, 5, 3}},
    {"one_hot", [](X x) { return OneHot(ArgMax(x, 1), 3); }, {2, 3}, {0, 0, 1, 0, 1, 0}},
    {"matmul", [](X x) { return Matmul(x, Floats({3}, {1, 2, 3})); }, {2}, {6, -13.5}},
    {"matmul_broadcast", [](X x) { return Matmul(ExpandDims(x, 1), Ones({1, 3, 1})); }, {2, 1, 1}, {2, -5.5}},
    {"einsum_of_three", [](X x) { return Einsum("ij,ij,ik->i", {x, x, x}); }, {2}, {28, -457.875}},
    {"einsum_trace", [](X x) { return Einsum("ii", {Einsum("ik,jk", {x, x})}); }, {}, {97.25}},
    {"softplus", [](X x) { return Softplus(x); }, {2, 3}, {1.313262, 0.126928, 3.048587, 0.01814993, 5.006715, 0.00150231}},
    {"selu", [](X x) { return Selu(x); }, {2, 3}, {1.050701, -1.520167, 3.152103, -1.725899, 5.253505, -1.755456}},
    {"gelu", [](X x) { return Gelu(x); }, {2, 3}, {0.841192, -0.04540235, 2.996363, -7.009506e-05, 5, 0}},
    {"celu", [](X x) { return Celu(x, 2); }, {2, 3}, {1, -1.264241, 3, -1.729329, 5, -1.922452}},
    {"log_softmax", [](X x) { return LogSoftmax(x); }, {2, 3}, {-2.132845, -5.132845, -0.1328453, -9.000134, -0.0001335055, -11.50013}},
    {"normalize", [](X x) { return Normalize(x); }, {2, 3}, {0.2672612, -0.5345225, 0.8017837, -0.4383973, 0.5479966, -0.7123956}},
    {"conv", [](X x) { return Conv(ExpandDims(x, -1), Floats({2, 1, 1}, {1, 10}), {.padding = "same"}); }, {2, 3, 1}, {-19, 28, 3, 46, -60, -6.5}},
    {"conv_transpose", [](X x) { return ConvTranspose(x[{kAll, Range{0, 1}, kNewAxis}], Floats({2, 1, 1}, {1, 10}), {.strides = 3}); }, {2, 3, 1}, {1, 10, 0, -4, -40, 0}},
    {"average_pool", [](X x) { return AveragePool(ExpandDims(x, -1), 2, {.padding = "same"}); }, {2, 2, 1}, {-0.5, 3, 0.5, -6.5}},
  };
  // clang-format on
}

TEST(Ops, GiveTheSameAtOnceInAProgramAndInAReloadedGraph) {
  for (const OpCase& test : OpCases()) {
    SCOPED_TRACE(test.name);
    const Tensor at_once = test.op(Sample());
    EXPECT_EQ(at_once.shape(), test.shape);
    EXPECT_TRUE(Near(at_once, test.values));
    EXPECT_TRUE(Near(Jit(test.op)(Sample()), at_once.ToArray()));

    const Tensor input = Input({3});
    const Ref<Network> reloaded = Network(input, test.op(input)).Clone();
    reloaded->set_runtime_options({.backend = Backend::kReference});
    EXPECT_TRUE(Near(reloaded(Sample()), at_once.ToArray()));
  }
}

TEST(Ops, PromoteTypesAsKerasDoes) {
  const Tensor byte = Ones({1}, DType::kUInt8);
  const Tensor flag = Ones({1}, DType::kBool);
  EXPECT_EQ((byte + Ones({1}, DType::kInt32)).dtype(), DType::kInt32);
  EXPECT_EQ((Ones({1}, DType::kInt32) + Ones({1})).dtype(), DType::kFloat32);
  EXPECT_EQ((flag + byte).dtype(), DType::kUInt8);
  EXPECT_EQ((byte + 1).dtype(), DType::kUInt8);
  EXPECT_EQ((flag + 1).dtype(), DType::kInt32);
  EXPECT_EQ((byte * 0.5).dtype(), DType::kFloat32);
  EXPECT_EQ((byte / byte).dtype(), DType::kFloat32);
  EXPECT_EQ(Mean(byte).dtype(), DType::kFloat32);
  // A number is not rounded to float32 on its way to a double.
  EXPECT_EQ((Ones({1}, DType::kFloat64) * 0.1).ToArray().At(0), 0.1);
}

TEST(Ops, KeepUnknownSizesUnknown) {
  const Tensor x = Input({kNone, 6});
  EXPECT_EQ(Sum(x, 2).shape(), Shape({kNone, kNone}));
  EXPECT_EQ(Mean(x, 1).shape(), Shape({kNone, 6}));
  EXPECT_EQ((x[{kAll, Range{1, -1}, Range{0, 6, 2}}]).shape(), Shape({kNone, kNone, 3}));
  EXPECT_EQ(Reshape(Input({2, 3}), {-1, -1}).shape(), Shape({kNone, 6}));
}

TEST(Ops, ExplainMisfits) {
  const Tensor x = Sample();
  EXPECT_REFUSED(GetItem(x, {Range{.step = INT64_MIN}}), "step holds -9223372036854775808");
  EXPECT_REFUSED(x + Ones({2}), "(2, 3) and (2,) cannot be broadcast");
  EXPECT_REFUSED(Matmul(x, x), "cannot multiply the shapes (2, 3) and (2, 3)");
  EXPECT_REFUSED(Sum(x, 2), "rank 2 has no axis 2");
  EXPECT_REFUSED(Reshape(x, {4, -1}), "cannot be reshaped");
  EXPECT_REFUSED(x[2], "index 2 is outside an axis of size 2");
  EXPECT_REFUSED(Einsum("ij->ik", {x}), "no operand has");
  EXPECT_REFUSED(Input({3}).ToArray(), "symbolic tensor");
  EXPECT_REFUSED(Exp(Tensor()), "before it was given a value");
}

TEST(Ops, TakeLargeConstants) {
  const Array large = Noise({300, 100});
  EXPECT_TRUE(Near(Tensor(large) * 2 - large, large));
}

TEST(Variable, RunsItsInitializerOnlyIfItIsNeeded) {
  int runs = 0;
  const Initializer counted = [&](const Shape& shape, DType dtype, uint64_t) {
    return Array::Full(shape, ++runs, dtype);
  };
  const Variable overwritten("overwritten", {2}, {.initializer = counted});
  overwritten.Assign(7);
  EXPECT_TRUE(Near(overwritten, {7, 7}));
  EXPECT_TRUE(Near(Variable("read", {2}, {.initializer = counted}), {1, 1}));
  EXPECT_REFUSED(overwritten.Assign(Ones({3})), "has the shape (2,)");
}

TEST(Variable, KeepsEveryDigitOfAnIntegerThatFillsIt) {
  constexpr int64_t kPastDoubles = (int64_t{1} << 53) + 1;
  const Variable ids("ids", Array::Zeros({2}, DType::kInt64));
  ids.Assign(kPastDoubles);
  const Array filled = ids.value();
  EXPECT_EQ(filled.data<int64_t>()[0], kPastDoubles);
  EXPECT_EQ(filled.data<int64_t>()[1], kPastDoubles);
}

TEST(Jit, TracesOncePerShapeAndUpdatesVariablesOnEveryCall) {
  const Variable total("total", Floats({}, {0}));
  int traces = 0;
  const auto add = Jit([&](X x) {
    ++traces;
    const Tensor before = total.Read();
    total.AssignAdd(Sum(x));
    return std::pair(before, total * 1);
  });
  add(Floats({2}, {1, 2}));
  const auto [before, after] = add(Floats({2}, {10, 20}));
  EXPECT_TRUE(Near(before, Floats({}, {3})));
  EXPECT_TRUE(Near(after, Floats({}, {33})));
  EXPECT_EQ(traces, 1);
  add(Floats({1}, {100}));
  EXPECT_EQ(traces, 2);
  EXPECT_TRUE(Near(total, Floats({}, {133})));
}

TEST(Jit, TakesNumbersAndNestsAndComposes) {
  const auto twice = Jit([](X x) { return 2 * x; });
  const auto function = Jit([&](const Tensors& named, X gain) {
    return Tensors{{"sum", twice(named["a"]) + named["b"]}, {"scaled", named["a"] * gain}};
  });
  const Arrays results = function(Arrays{{"b", Floats({1}, {1})}, {"a", Floats({1}, {3})}}, 0.5);
  EXPECT_TRUE(Near(results["sum"], Floats({1}, {7})));
  EXPECT_TRUE(Near(results["scaled"], Floats({1}, {1.5})));
}

TEST(Jit, KeepsTheDigitsOfADoubleUntilItMeetsATensor) {
  constexpr double kTime = 1'700'000'000.25;
  const auto elapsed = Jit([](X now, X start) { return now - (start + 1); });
  EXPECT_EQ(elapsed(kTime + 4, kTime).At(0), 3);
  EXPECT_EQ(elapsed(Array({1}, {kTime + 1.5}), kTime).At(0), 0.5);
  EXPECT_EQ(elapsed(Sample(), 0.5).dtype(), DType::kFloat32);
  EXPECT_EQ(elapsed(Sample(), Array({}, {0.5})).dtype(), DType::kFloat64);
}

TEST(Jit, ForgetsTheOldestOfManyShapes) {
  int traces = 0;
  const auto with_number = [&](X x) {
    return x * x.shape(0) + (x.size(0).is_free() ? 0 : ++traces);
  };
  const auto function = Jit(with_number, {.backend = Backend::kReference});
  for (int64_t size = 1; size <= 1100; ++size) function(Array::Zeros({size}));
  function(Array::Zeros({1100}));
  EXPECT_EQ(traces, 1100);
  function(Array::Zeros({1}));
  EXPECT_EQ(traces, 1101);
}

TEST(Jit, ServesSeveralThreads) {
  const auto function = Jit([](X x) { return Sum(Square(x)); });
  std::vector<int> wrong(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(wrong.size());
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (int call = 0; call < 50; ++call) {
          const int size = 100 + call % 3;
          wrong[thread] += function(Array::Full({size}, thread)).At(0) != size * thread * thread;
        }
      });
    }
  }
  EXPECT_EQ(wrong, std::vector<int>(4));
}

TEST(Jit, RefusesATensorFromAnotherTrace) {
  Tensor leaked;
  Jit([&](X x) { leaked = x; })(Sample());
  EXPECT_REFUSED(Jit([&](X x) { return x + leaked; })(Sample()), "comes from another trace");
  EXPECT_REFUSED(leaked + 1, "comes from another trace");
  const Tensor symbolic = Input({3}, {.name = "outer"});
  EXPECT_REFUSED(Jit([&](X x) { return x + symbolic; })(Sample()), "symbolic output of \"outer\"");
}

TEST(Grad, DifferentiatesFunctionsTwiceOver) {
  const auto cube = [](X x) { return Sum(x * x * x); };
  const auto [value, slope] = Jit(ValueAndGrad(cube))(Floats({2}, {1, 2}));
  EXPECT_TRUE(Near(value, Floats({}, {9})));
  EXPECT_TRUE(Near(slope, {3, 12}));
  EXPECT_TRUE(Near(Jit(Grad(Grad(cube)))(2.0F), Floats({}, {12})));
  EXPECT_TRUE(Near(Grad(cube)(Tensor(Floats({2}, {1, 2}))), {3, 12}));
  // Only the argument varies, and not the same tensor where it was captured.
  EXPECT_TRUE(
      Near(Jit([](X x) { return Grad([&](X y) { return x * y; })(x); })(3.0F), Floats({}, {3})));
  EXPECT_REFUSED(Jit([](X x) { return Grad(x, x); })(Sample()), "Take its Sum or Mean");
}

// As in each of Keras's backends.
TEST(Grad, OfRelu6IsZeroAtBothCorners) {
  const Array x = Floats({5}, {-1, 0, 3, 6, 7});
  EXPECT_TRUE(Near(Jit(Grad([](X x) { return Sum(Relu6(x)); }))(x), {0, 0, 1, 0, 0}));
}

TEST(Grad, TrainsVariables) {
  const Variable weight("weight", Floats({2}, {0, 0}));
  const Variable unused("unused", Floats({1}, {5}));
  const auto loss = [&](X target) { return Sum(Square(weight - target)); };
  const auto step = Jit([&](X target) {
    const auto [value, gradients] = ValueAndGrad(loss, {weight, unused})(target);
    weight.AssignSub(0.25 * gradients[0]);
    unused.AssignSub(gradients[1]);
  });
  for (int i = 0; i < 2; ++i) step(Floats({2}, {4, 8}));
  EXPECT_TRUE(Near(weight, {3, 6}));
  EXPECT_TRUE(Near(unused, Floats({1}, {5})));
}

TEST(Grad, FollowsACustomGradientThatUsesTheForwardTensors) {
  const auto rounded = [](X x) {
    const Tensor doubled = 2 * x;
    return Sum(3 * CustomGradient(Round(x), {x}, [&](X dy) { return dy * doubled + x; }));
  };
  const auto [value, slope] = Jit(ValueAndGrad(rounded))(Floats({2}, {0.25, 2}));
  EXPECT_TRUE(Near(value, Floats({}, {6})));
  EXPECT_TRUE(Near(slope, {1.75, 14}));
}

TEST(Random, DrawsAnewOnEachRunAndRepeatsWithTheSeed) {
  const auto draw = Jit([] { return RandomNormal({20000}, 3, 2); });
  SetRandomSeed(1);
  const Array first = draw();
  EXPECT_NEAR(Mean(first).ToArray().At(0), 3, 0.06);
  EXPECT_NEAR(Std(first).ToArray().At(0), 2, 0.06);
  EXPECT_FALSE(Near(draw(), first));
  SetRandomSeed(1);
  EXPECT_TRUE(Near(draw(), first));
}

TEST(Program, KnowsTheLogitsBehindProbabilities) {
  const Arrays logits = Jit([](X x) {
    EXPECT_FALSE(tensor::LogitsOf(Reshape(Softmax(x), x.shape())));
    EXPECT_FALSE(tensor::LogitsOf(Sigmoid(x) * 2));
    return Tensors{tensor::LogitsOf(Softmax(x)), tensor::LogitsOf(Sigmoid(x))};
  })(Sample());
  EXPECT_TRUE(Near(logits[0], Sample()));
  EXPECT_TRUE(Near(logits[1], Sample()));
}

}  // namespace
}  // namespace kerf::test
