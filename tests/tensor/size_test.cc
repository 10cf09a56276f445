// A trace with free sizes, once they have numbers, gives what a trace on those numbers gives.
#include "kerf/tensor/size.h"

#include "ir/interpreter.h"
#include "ir/specialize.h"
#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/linalg.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "passes/differentiate.h"
#include "tensor/free_sizes.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;

struct SizeCase {
  const char* fixed;  // Of the axes n and t of an n×t×2 tensor.
  Tensor (*function)(X);
};

Tensor RunningSum(X x) {
  const auto step = [](const Tensors& sum, const Tensors& item) {
    return Scanned{sum.leaf() + item.leaf(), sum};
  };
  return Scan(step, Zeros({x.size(0), 2}), SwapAxes(x, 0, 1)).output.leaf();
}

// clang-format off
constexpr SizeCase kCases[] = {
  {"",   [](X x) { return Reshape(x, {x.size(0), x.size(1) * 2}) / x.size(1); }},
  {"",   [](X x) { return Reshape(x, {x.size(1), -1}) + (x.size(0) - 4); }},
  {"",   [](X x) { return Arange(FloorDivide(x.size(1) + 1, 2)); }},
  {"",   [](X x) { return x - Mean(x, {0, 1}, kKeepDims) + Var(x); }},
  {"",   [](X x) { return x[{-1, Range{1, -1, 2}, kNewAxis}]; }},
  {"",   [](X x) { return x[{Range{.step = -2}, 1}]; }},
  {"",   [](X x) { return Concatenate({Repeat(x, 2, 1), Tile(x, {1, 3, 1}), Pad(x, {{0, 0}, {1, 2}, {0, 0}})}, 1); }},
  {"",   [](X x) { return Matmul(Softmax(Matmul(x, SwapAxes(x, 1, 2))), x); }},
  {"",   [](X x) { return Sort(x, 1) + ArgMax(x, 1, kKeepDims); }},
  {"",   [](X x) { return TakeAlongAxis(x, ArgMin(x, 2, kKeepDims), 2); }},
  {"",   [](X x) { return ConvTranspose(Conv(x, Ones({3, 2, 1}), {.padding = "same"}), Ones({2, 1, 1}), {.strides = 2}); }},
  {"",   [](X x) { return Inv(Matmul(SwapAxes(x, 1, 2), x) + Eye(2)); }},
  {"",   [](X x) { return Grad([](X y) { return Sum(Square(RunningSum(y))); })(x); }},
  {"t",  [](X x) { return x * x.shape(1); }},
  {"",   [](X x) { return MaxPool(x, 3, {.strides = 2, .padding = "same"}); }},
  {"",   [](X x) { return x[{kAll, Range{0, 4}}]; }},
  {"",   [](X x) { return x.size(1) > 4 ? x : -x; }},
  {"n",  [](X x) { return Scan([](const Tensors& s, const Tensors& i) { return Scanned{i.leaf() + s.leaf()}; }, Zeros({x.shape(0), 2}), SwapAxes(x, 0, 1)).carry.leaf(); }},
  {"nt", [](X x) { return x + Ones(x.shape()); }},
};
// clang-format on

TEST(Size, StaysFreeUntilItsNumberIsAskedFor) {
  for (const SizeCase& test : kCases) {
    SCOPED_TRACE(&test - kCases);
    const auto [traced, fixed] = tensor::TraceWithFreeSizes(
        [&](const Tensors& x) { return test.function(x.leaf()); }, TensorSpec{{2, 5, 2}},
        {{ir::Dim::Symbol("n", 9), ir::Dim::Symbol("t", 9), 2}});
    std::string names;
    for (const auto& [name, scope] : fixed) names += name;
    EXPECT_EQ(names, test.fixed);
    for (const int64_t size : {2, 3, 6}) {
      const Array x =
          Noise({fixed.contains("n") ? 2 : size - 1, fixed.contains("t") ? 5 : size, 2});
      const auto holds = [&](const ir::Condition& condition) {
        return condition.Holds({{"n", x.shape()[0]}, {"t", x.shape()[1]}});
      };
      if (size < 5 && !std::ranges::all_of(traced.conditions, holds)) continue;
      const auto function =
          passes::Differentiate(*ir::SpecializeFor(*traced.function, {x.shape()}));
      EXPECT_TRUE(Near(ir::Interpret(*function, {x}).results[0], test.function(x).ToArray()));
    }
  }
}

TEST(Size, IsPlainArithmeticOnNumbers) {
  const Size three = Ones({3}).size(0);
  EXPECT_EQ((three - 4 + 2).number(), 1);
  EXPECT_EQ(FloorDivide(three * 3, 2).number(), 4);
  EXPECT_FALSE(three > 512);
  EXPECT_TRUE(Near(three * 0.5, {1.5}));
}

}  // namespace
}  // namespace kerf::test
