// winograd_conv takes an image and a kernel that has been transformed already: [(m + 2)², in, out].
#include "ir/winograd.h"

#include <array>
#include <cmath>

#include "ir/builder.h"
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

// What `matrix` does to both axes of a square, as one matrix over the flattened square.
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
  const Attributes& at = conv.attributes;
  RequireFloat(x);
  RequireSameDType(x, kernel);
  Require(x.rank() == 4 && x.size() > 0 && at.low.size() == 2 && at.high.size() == 2,
          "needs an image of a known size, and padding for its two spatial axes");
  Require(
      kernel.rank() == 3 && Contains({16, 36}, kernel.shape[0]) && kernel.shape[1] == x.shape[3],
      "the kernel must be [16 or 36, {}, outputs]", x.shape[3]);
  Shape shape = {x.shape[0], 0, 0, kernel.shape[2]};
  for (const int axis : {0, 1}) {
    shape[axis + 1] = x.shape[axis + 1] + at.low[axis] + at.high[axis] - 2;
    Require(at.low[axis] >= 0 && at.high[axis] >= 0 && shape[axis + 1] > 0,
            "padding cannot be negative, and must leave room for the window");
  }
  return {{x.dtype, shape}};
}

Arrays EvaluateWinogradConv(const Instruction& conv, const Arrays& operands) {
  const Winograd winograd(conv);
  const int64_t m = winograd.outputs;
  const int64_t side = winograd.inputs;
  const Shape& from = operands[0].shape();
  const Shape& to = conv.result().shape();
  const Doubles x = operands[0].ToVector<double>();
  const Doubles kernel = operands[1].ToVector<double>();
  Doubles y(ElementCount(to));
  // Calls `visit(i, j, position of channel 0)` for the pixels of a square that lie in the image.
  const auto for_square = [&](const Shape& image, const Dims& corner, int64_t size, auto visit) {
    ForEachIndex({size, size}, [&](const Dims& at, int64_t /*position*/) {
      const int64_t row = corner[1] + at[0];
      const int64_t column = corner[2] + at[1];
      if (row < 0 || row >= image[1] || column < 0 || column >= image[2]) return;
      visit(at[0], at[1], PositionOf({corner[0], row, column, 0}, image));
    });
  };
  const Shape domain = {to[0], CeilDivide(to[1], m), CeilDivide(to[2], m), side, side};
  ForEachIndex(domain, [&](const Dims& at, int64_t /*position*/) {
    const Dims corner = {at[0], at[1] * m, at[2] * m};
    const Dims& low = conv.attributes.low;
    Doubles seen(from[3]), products(to[3]);
    for_square(from, {at[0], corner[1] - low[0], corner[2] - low[1]}, side,
               [&](int64_t i, int64_t j, int64_t pixel) {
                 const double weight = winograd.input[at[3]][i] * winograd.input[at[4]][j];
                 for (int64_t c = 0; c < from[3]; ++c) seen[c] += weight * x[pixel + c];
               });
    const double* weights = &kernel[(at[3] * side + at[4]) * from[3] * to[3]];
    for (const double value : seen) {
      for (double& product : products) product += value * *weights++;
    }
    for_square(to, corner, m, [&](int64_t i, int64_t j, int64_t pixel) {
      const double weight = winograd.output[i][at[3]] * winograd.output[j][at[4]];
      for (int64_t c = 0; c < to[3]; ++c) y[pixel + c] += weight * products[c];
    });
  });
  return {Array(to, y).AsType(conv.result().dtype())};
}

constexpr auto kOps = std::to_array<OpDefinition>({
    {Op::kWinogradConv, "winograd_conv", 2, "low high", InferWinogradConv, EvaluateWinogradConv},
});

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
}

Winograd::Winograd(const Instruction& conv) : Winograd(conv.operands[1].shape()[0] == 16 ? 2 : 4) {}

Value WinogradConv(Value x, Value kernel, const Winograd& winograd, Dims low, Dims high) {
  Function& function = x.function();
  const Value transform = Constant(function, Kronecker(winograd.kernel).AsType(x.dtype()));
  const Value taps = Reshape(kernel, {9, kernel.shape()[2], kernel.shape()[3]});
  return function
      .Append(Op::kWinogradConv, {x, Dot(transform, taps, {{1}, {0}})},
              {.low = std::move(low), .high = std::move(high)})
      .result();
}

std::span<const OpDefinition> WinogradOps() { return kOps; }

}  // namespace kerf::ir
