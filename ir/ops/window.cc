// Ops that slide a window over [batch, spatial..., channels]: convolution, pooling, and their
// transposes, which serve as their gradients.
#include <algorithm>
#include <array>
#include <limits>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

using Doubles = std::vector<double>;

Dims Spatial(const Shape& image) { return {image.begin() + 1, image.end() - 1}; }

int64_t Dilation(const Attributes& at, size_t axis) {
  return at.dilations.empty() ? 1 : at.dilations[axis];
}

void RequireImage(const Type& x) {
  RequireFloat(x);
  Require(x.rank() >= 3 && x.rank() <= 5, "needs one to three spatial axes");
}

// The shape that sliding `window` over `input` gives.
Shape Slide(Shape input, const Dims& window, const Attributes& at, int64_t channels) {
  const size_t rank = input.size() - 2;
  Require(window.size() == rank && at.strides.size() == rank && at.low.size() == rank &&
              at.high.size() == rank,
          "needs a window size, a stride and padding for each of {} spatial axes", rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    Require(window[axis] > 0 && at.strides[axis] > 0 && Dilation(at, axis) > 0,
            "window sizes, strides and dilations must be positive");
    Require(at.low[axis] >= 0 && at.high[axis] >= 0, "padding cannot be negative");
    int64_t& size = input[axis + 1];
    if (size == kNone) continue;
    const int64_t padded = size + at.low[axis] + at.high[axis];
    const int64_t span = (window[axis] - 1) * Dilation(at, axis) + 1;
    Require(span <= padded, "a window that spans {} does not fit in a size of {}", span, padded);
    size = (padded - span) / at.strides[axis] + 1;
  }
  input.back() = channels;
  return input;
}

// Calls `visit(input pixel, tap, output pixel)` wherever a window's tap falls inside the input.
// Each is a row-major position, channels left out.
template <typename Visitor>
void ForEachTap(const Shape& input, const Dims& window, const Shape& output, const Attributes& at,
                Visitor visit) {
  ForEachIndex({output.begin(), output.end() - 1}, [&](const Dims& index, int64_t output_pixel) {
    ForEachIndex(window, [&](const Dims& offset, int64_t tap) {
      int64_t pixel = index[0];
      for (size_t axis = 0; axis < window.size(); ++axis) {
        const int64_t place =
            index[axis + 1] * at.strides[axis] + offset[axis] * Dilation(at, axis) - at.low[axis];
        if (place < 0 || place >= input[axis + 1]) return;
        pixel = pixel * input[axis + 1] + place;
      }
      visit(pixel, tap, output_pixel);
    });
  });
}

Array Rounded(const Doubles& values, Value result) {
  return Array(result.shape(), values).AsType(result.dtype());
}

struct KernelShape {
  KernelShape(const Shape& kernel, size_t spatial_rank)
      : window(kernel.begin(), kernel.begin() + static_cast<int64_t>(spatial_rank)),
        inputs(kernel[spatial_rank]),
        groups(kernel.size() == spatial_rank + 3 ? kernel[spatial_rank + 1] : 1),
        outputs(kernel.back()) {}
  Dims window;
  int64_t inputs, groups, outputs;  // Inputs and outputs are those of one group.
};

Shape ConvShape(const Type& x, const Type& kernel, const Attributes& at) {
  RequireImage(x);
  RequireSameDType(x, kernel);
  Require(kernel.rank() == x.rank() || kernel.rank() == x.rank() + 1,
          "the kernel's rank does not suit the input's");
  Require(kernel.size() != kNone, "the kernel's shape must be known");
  Require(std::ssize(at.dilations) == x.rank() - 2, "needs a dilation for each spatial axis");
  const KernelShape k(kernel.shape, x.rank() - 2);
  Require(x.shape.back() == kNone || x.shape.back() == k.inputs * k.groups,
          "the kernel takes {} channels, not {}", k.inputs * k.groups, x.shape.back());
  return Slide(x.shape, k.window, at, k.groups * k.outputs);
}

// The three convolution ops sum the same products of two among x, the kernel and y into the
// third. These say which is the result.
enum Role : uint8_t { kInput, kKernel, kOutput };

template <typename T>
std::vector<T> ByRole(std::vector<T> operands, Role role, T result) {
  if (role == kInput) std::swap(operands[0], operands[1]);  // From (dy, kernel).
  operands.insert(operands.begin() + role, std::move(result));
  return operands;
}

Types InferConv(const Instruction& conv, const Types& /*declared*/) {
  const Type& x = conv.operands[0].type();
  return {{x.dtype, ConvShape(x, conv.operands[1].type(), conv.attributes)}};
}

template <Role kResult>
Types InferConvGrad(const Instruction& conv, const Types& declared) {
  const Type result = {conv.operands[0].dtype(), OnlyDeclared(declared).shape};
  RequireSameDType(result, conv.operands[1].type());
  const Types types = ByRole(TypesOf(conv.operands), kResult, result);
  Unify(ConvShape(types[kInput], types[kKernel], conv.attributes), types[kOutput].shape);
  return {result};
}

template <Role kResult>
Arrays EvaluateConv(const Instruction& conv, const Arrays& operands) {
  const Types types = ByRole(TypesOf(conv.operands), kResult, conv.result().type());
  std::vector<Doubles> data =
      ByRole<Doubles>({operands[0].ToVector<double>(), operands[1].ToVector<double>()}, kResult,
                      Doubles(conv.result().type().size()));
  const KernelShape k(types[kKernel].shape, types[kInput].rank() - 2);
  ForEachTap(types[kInput].shape, k.window, types[kOutput].shape, conv.attributes,
             [&](int64_t from, int64_t tap, int64_t to) {
               for (int64_t g = 0; g < k.groups; ++g) {
                 for (int64_t i = 0; i < k.inputs; ++i) {
                   double& x = data[kInput][(from * k.groups + g) * k.inputs + i];
                   for (int64_t o = 0; o < k.outputs; ++o) {
                     double& w =
                         data[kKernel][((tap * k.inputs + i) * k.groups + g) * k.outputs + o];
                     double& y = data[kOutput][(to * k.groups + g) * k.outputs + o];
                     if constexpr (kResult == kOutput) y += x * w;
                     if constexpr (kResult == kInput) x += y * w;
                     if constexpr (kResult == kKernel) w += x * y;
                   }
                 }
               }
             });
  return {Rounded(data[kResult], conv.result())};
}

Shape PoolShape(const Type& x, const Attributes& at) {
  RequireImage(x);
  const Shape shape = Slide(x.shape, at.window, at, x.shape.back());
  for (size_t axis = 0; axis < at.window.size(); ++axis) {
    Require(std::max(at.low[axis], at.high[axis]) < at.window[axis] && Spatial(x.shape)[axis] != 0,
            "a window would hold nothing but padding");
  }
  return shape;
}

// The type of a tap's position in its window: a byte where that will do, as it is kept for the
// backward pass.
DType TapType(const Attributes& at) {
  return ElementCount(at.window) <= UINT8_MAX ? DType::kUInt8 : DType::kInt32;
}

// As ForEachTap, but for each channel, and with the positions of elements.
template <typename Visitor>
void ForEachPooled(const Shape& input, const Shape& output, const Attributes& at, Visitor visit) {
  const int64_t channels = input.back();
  ForEachTap(input, at.window, output, at, [&](int64_t from, int64_t tap, int64_t to) {
    for (int64_t c = 0; c < channels; ++c) visit(from * channels + c, tap, to * channels + c);
  });
}

Types InferMaxPool(const Instruction& pool, const Types& /*declared*/) {
  const Shape shape = PoolShape(pool.operands[0].type(), pool.attributes);
  return {{pool.operands[0].dtype(), shape}, {TapType(pool.attributes), shape}};
}

Arrays EvaluateMaxPool(const Instruction& pool, const Arrays& operands) {
  const Doubles x = operands[0].ToVector<double>();
  Doubles largest(pool.result().type().size(), -std::numeric_limits<double>::infinity());
  Doubles taps(largest.size(), -1);
  const auto for_each_tap = [&](auto visit) {
    ForEachPooled(operands[0].shape(), pool.result().shape(), pool.attributes, visit);
  };
  for_each_tap([&](int64_t from, int64_t /*tap*/, int64_t to) {
    largest[to] = Combine(Op::kMax, largest[to], x[from]);
  });
  // In a window with a NaN, this is its first tap.
  for_each_tap([&](int64_t from, int64_t tap, int64_t to) {
    if (taps[to] < 0 && !(x[from] < largest[to])) taps[to] = static_cast<double>(tap);
  });
  return {Rounded(largest, pool.results[0]), Rounded(taps, pool.results[1])};
}

Types InferPoolGrad(const Instruction& grad, const Types& declared) {
  const Type x = {grad.operands[0].dtype(), OnlyDeclared(declared).shape};
  for (const Value pooled : grad.operands) Unify(PoolShape(x, grad.attributes), pooled.shape());
  Require(grad.op == Op::kAvgPoolGrad || grad.operands[1].dtype() == TapType(grad.attributes),
          "the taps must be those that max_pool gives");
  return {x};
}

Arrays EvaluateMaxPoolGrad(const Instruction& grad, const Arrays& operands) {
  const Doubles dy = operands[0].ToVector<double>();
  const Dims taps = operands[1].ToVector<int64_t>();
  Doubles dx(grad.result().type().size());
  ForEachPooled(grad.result().shape(), operands[0].shape(), grad.attributes,
                [&](int64_t from, int64_t tap, int64_t to) {
                  if (taps[to] == tap) dx[from] += dy[to];
                });
  return {Rounded(dx, grad.result())};
}

Types InferAvgPool(const Instruction& pool, const Types& /*declared*/) {
  return {{pool.operands[0].dtype(), PoolShape(pool.operands[0].type(), pool.attributes)}};
}

Arrays EvaluateAvgPoolOrGrad(const Instruction& pool, const Arrays& operands) {
  const bool forward = pool.op == Op::kAvgPool;
  const Shape& input = forward ? operands[0].shape() : pool.result().shape();
  const Shape& output = forward ? pool.result().shape() : operands[0].shape();
  Doubles counts(ElementCount(output));
  ForEachPooled(input, output, pool.attributes,
                [&](int64_t, int64_t, int64_t to) { ++counts[to]; });
  const Doubles given = operands[0].ToVector<double>();
  Doubles result(pool.result().type().size());
  ForEachPooled(input, output, pool.attributes, [&](int64_t from, int64_t, int64_t to) {
    result[forward ? to : from] += given[forward ? from : to] / counts[to];
  });
  return {Rounded(result, pool.result())};
}

constexpr std::string_view kConv = "strides dilations low high";
constexpr std::string_view kPool = "window strides low high";

constexpr auto kOps = std::to_array<OpDefinition>({
    {Op::kConv, "conv", 2, kConv, InferConv, EvaluateConv<kOutput>},
    {Op::kConvInputGrad, "conv_input_grad", 2, kConv, InferConvGrad<kInput>, EvaluateConv<kInput>},
    {Op::kConvKernelGrad, "conv_kernel_grad", 2, kConv, InferConvGrad<kKernel>,
     EvaluateConv<kKernel>},
    {Op::kMaxPool, "max_pool", 1, kPool, InferMaxPool, EvaluateMaxPool},
    {Op::kMaxPoolGrad, "max_pool_grad", 2, kPool, InferPoolGrad, EvaluateMaxPoolGrad},
    {Op::kAvgPool, "avg_pool", 1, kPool, InferAvgPool, EvaluateAvgPoolOrGrad},
    {Op::kAvgPoolGrad, "avg_pool_grad", 1, kPool, InferPoolGrad, EvaluateAvgPoolOrGrad},
});

}  // namespace

std::span<const OpDefinition> WindowOps() { return kOps; }

}  // namespace kerf::ir
