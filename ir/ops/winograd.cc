// winograd_conv takes an image and a kernel that has been transformed already: [(m + 2)², in, out].
#include "ir/winograd.h"

#include <array>
#include <cmath>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

using Doubles = std::vector<double>;

// The coefficients, from the constant up, of the product of (x - root) over all roots but one.
Doubles Polynomial(const Doubles& roots, size_t skipped) {
  Doubles product(roots.size() + 1);
  product[0] = 1;
  for (size_t i = 0; i < roots.size(); ++i) {
    if (i == skipped) continue;
    for (size_t power = roots.size(); power > 0; --power) {
      product[power] = product[power - 1] - roots[i] * product[power];
    }
    product[0] *= -roots[i];
  }
  return product;
}

// What `matrix` does to both axes of a tile, as one matrix over the flattened tile.
Array Kronecker(const Winograd::Matrix& matrix) {
  const int64_t rows = std::ssize(matrix);
  const int64_t columns = std::ssize(matrix[0]);
  Doubles product;
  ForEachIndex({rows, rows, columns, columns}, [&](const Dims& at, int64_t /*position*/) {
    product.push_back(matrix[at[0]][at[2]] * matrix[at[1]][at[3]]);
  });
  return Array({rows * rows, columns * columns}, product);
}

Types InferWinogradConv(const Instruction& conv, const Types& /*declared*/) {
  const Type& x = conv.operands[0].type();
  const Type& kernel = conv.operands[1].type();
  const auto& at = conv.as<Padding>();
  RequireFloat(x);
  RequireSameDType(x, kernel);
  Require(x.rank() == 4 && x.size() != kNone && at.low.size() == 2 && at.high.size() == 2,
          "needs an image of a known size, and padding for its two spatial axes");
  Require(
      kernel.rank() == 3 && Contains({16, 36}, kernel.shape[0]) && kernel.shape[1] == x.shape[3],
      "the kernel must be [16 or 36, {}, outputs]", x.shape[3]);
  Sizes sizes = x.sizes();
  sizes[3] = kernel.sizes()[2];
  for (const int axis : {0, 1}) {
    sizes[axis + 1] = sizes[axis + 1] + (at.low[axis] + at.high[axis] - 2);
    Require(at.low[axis].constant() >= 0 && MayBeOffset(at.high[axis]) &&
                MayBeAtMost(1, sizes[axis + 1]),
            "padding cannot be negative, and must leave room for the window");
  }
  return {Type::Of(x.dtype, sizes)};
}

IndexMap MapWinogradConv(const Instruction& /*conv*/, size_t /*result*/) {
  return {{Accesses{Access{0}, std::nullopt}}};
}

// It counts as the convolution that it stands for.
int64_t CountWinogradConv(const Instruction& conv) {
  constexpr int64_t kTaps = 9;
  return conv.result().type().size() * kTaps * conv.operands[0].shape().back();
}

// It means the plain convolution, in which no pixel affects an output outside its windows.
Arrays EvaluateWinogradConv(const Instruction& conv, const Arrays& operands) {
  Function plain;
  const Value x = Constant(plain, operands[0].AsType(DType::kFloat64));
  const Value points = Constant(plain, operands[1].AsType(DType::kFloat64));
  const Value taps = Dot(Constant(plain, Kronecker(Winograd(conv).taps)), points, {{1}, {0}});
  const Value y = Conv(x, Reshape(taps, {3, 3, points.shape()[1], points.shape()[2]}),
                       {.low = conv.as<Padding>().low, .high = conv.as<Padding>().high});
  plain.AddResult(Convert(y, conv.result().dtype()));
  return Interpret(plain, {}).results;
}

}  // namespace

// Cook and Toom's construction: evaluate at some points and at infinity, multiply, interpolate.
// Points near 1 keep the powers of them alike in size, and so lose fewer digits than the usual 1
// and 2. These are short enough in binary for `input` and `output` to be exact.
Winograd::Winograd(int64_t outputs) : outputs(outputs), inputs(outputs + 2), output(outputs) {
  const Doubles points = outputs == 2 ? Doubles{0, 1, -1} : Doubles{0, 0.625, -0.625, 1.5, -1.5};
  for (size_t j = 0; j < points.size(); ++j) {
    const double point = points[j];
    double scale = 1;
    for (const double other : points) scale /= other == point ? 1 : point - other;
    input.push_back(Polynomial(points, j));
    kernel.push_back({scale, scale * point, scale * point * point});
    for (int64_t i = 0; i < outputs; ++i) output[i].push_back(std::pow(point, i));
  }
  input.push_back(Polynomial(points, points.size()));
  kernel.push_back({0, 0, 1});
  for (int64_t i = 0; i < outputs; ++i) output[i].push_back(i + 1 == outputs ? 1 : 0);
  // The first tap is the value at zero, the last that at infinity, and the middle one what differs
  // between a point and its opposite.
  taps.assign(3, Doubles(inputs));
  taps[0][0] = 1 / kernel[0][0];
  for (const int j : {1, 2}) taps[1][j] = 0.5 / kernel[j][1];
  taps[2].back() = 1;
}

Winograd::Winograd(const Instruction& conv) : Winograd(conv.operands[1].shape()[0] == 16 ? 2 : 4) {}

Value WinogradConv(Value x, Value kernel, const Winograd& winograd, Extents low, Extents high) {
  Function& function = x.function();
  const Value transform = Constant(function, Kronecker(winograd.kernel).AsType(x.dtype()));
  const Value taps = Reshape(kernel, {9, kernel.shape()[2], kernel.shape()[3]});
  return function
      .Append(Op::kWinogradConv, {x, Dot(transform, taps, {{1}, {0}})},
              Padding{std::move(low), std::move(high)})
      .result();
}

Definitions WinogradOps() {
  return {{.op = Op::kWinogradConv,
           .name = "winograd_conv",
           .operands = {2},
           .traits = kArithmetic | kAnchor | kReadsAnyLayout,
           .attributes = Padding(),
           .infer = InferWinogradConv,
           .evaluate = EvaluateWinogradConv,
           .index_map = MapWinogradConv,
           .multiplications = CountWinogradConv}};
}

}  // namespace kerf::ir
