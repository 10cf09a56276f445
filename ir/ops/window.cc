// Ops that slide a window over [batch, spatial..., channels]: convolution, pooling, and their
// transposes, which serve as their gradients.
#include <algorithm>
#include <array>
#include <limits>

#include "base/limits.h"
#include "ir/ops/definition.h"
#include "ir/widening.h"

namespace kerf::ir {
namespace {

using Doubles = std::vector<double>;

void RequireImage(const Type& x) {
  Require(x.rank() >= 3 && x.rank() <= 5, "needs one to three spatial axes");
}

// The shape that sliding `window` over `input` gives.
Sizes Slide(Sizes input, const Dims& window, const Window& at, const Dim& channels) {
  const size_t rank = input.size() - 2;
  Require(window.size() == rank && at.strides.size() == rank && at.low.size() == rank &&
              at.high.size() == rank,
          "needs a window size, a stride and padding for each of {} spatial axes", rank);
  RequireWithin("window", at.size, limits::kWindowSize);
  RequireWithin("strides", at.strides, limits::kWindowSize);
  RequireWithin("dilations", at.dilations, limits::kWindowSize);
  for (size_t axis = 0; axis < rank; ++axis) {
    Require(window[axis] > 0 && at.strides[axis] > 0 && at.dilation(axis) > 0,
            "window sizes, strides and dilations must be positive");
    Require(MayBeOffset(at.low[axis]) && MayBeOffset(at.high[axis]), "padding cannot be negative");
    const Dim padded = input[axis + 1] + (at.low[axis] + at.high[axis]);
    const int64_t span = (window[axis] - 1) * at.dilation(axis) + 1;
    Require(MayBeAtMost(span, padded), "a window that spans {} does not fit in a size of {}", span,
            padded.most());
    input[axis + 1] = FloorDivide(padded - span, at.strides[axis]) + 1;
  }
  input.back() = channels;
  return input;
}

// The batch and the spatial axes of an op whose first operand the window slides over.
IndexMap MapSliding(const Instruction& op, const Dims& window) {
  const auto& at = op.as<Window>();
  IndexMap map;
  const auto add = [&](const Access& access) {
    Accesses accesses(op.operands.size());
    accesses[0] = access;
    map.axes.emplace_back(std::move(accesses));
  };
  add({0});
  for (int64_t axis = 0; axis < std::ssize(at.strides); ++axis) {
    add({axis + 1, at.strides[axis], at.low[axis] * -1,
         (window[axis] - 1) * at.dilation(axis) + 1});
  }
  return map;
}

// Calls `visit(input pixel, tap, output pixel)` wherever a window's tap falls inside the input.
// Each is a row-major position, channels left out.
template <typename Visitor>
void ForEachTap(const Shape& input, const Dims& window, const Shape& output, const Window& at,
                Visitor visit) {
  ForEachIndex({output.begin(), output.end() - 1}, [&](const Dims& index, int64_t output_pixel) {
    ForEachIndex(window, [&](const Dims& offset, int64_t tap) {
      int64_t pixel = index[0];
      for (size_t axis = 0; axis < window.size(); ++axis) {
        const int64_t place = index[axis + 1] * at.strides[axis] +
                              offset[axis] * at.dilation(axis) - at.low[axis].most();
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

Sizes ConvSizes(const Type& x, const Type& kernel, const Window& at) {
  RequireImage(x);
  Require(kernel.rank() == x.rank() || kernel.rank() == x.rank() + 1,
          "the kernel's rank does not suit the input's");
  Require(ElementCount(kernel.shape) != kNone, "the kernel's shape must be known");
  Require(std::ssize(at.dilations) == x.rank() - 2 && at.size.empty(),
          "needs a dilation for each spatial axis, and takes its window from the kernel");
  const KernelShape k(kernel.shape, x.rank() - 2);
  Require(MayBeEqual(x.sizes().back(), k.inputs * k.groups), "the kernel takes {} channels, not {}",
          k.inputs * k.groups, x.shape.back());
  return Slide(x.sizes(), k.window, at, k.groups * k.outputs);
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

Types InferConv(const Instruction& conv, const Types& declared) {
  const Type& x = conv.operands[0].type();
  return {Type::Of(ProductType(conv, declared),
                   ConvSizes(x, conv.operands[1].type(), conv.as<Window>()))};
}

IndexMap MapConv(const Instruction& conv, size_t /*result*/) {
  const Value kernel = conv.operands[1];
  IndexMap map = MapSliding(conv, kernel.shape());
  const bool has_groups = kernel.rank() > conv.result().rank();
  if (!has_groups) map.axes.emplace_back(Accesses{std::nullopt, Access{kernel.rank() - 1}});
  return map;
}

IndexMap MapConvInputGrad(const Instruction& /*grad*/, size_t /*result*/) {
  return {{Accesses{Access{0}, std::nullopt}}};
}

IndexMap MapConvKernelGrad(const Instruction& /*grad*/, size_t /*result*/) {
  return {.summed = {{Access{0}, Access{0}}}};
}

// Each element of the output takes the kernel's weights for its channel.
template <Role kResult>
int64_t CountConv(const Instruction& conv) {
  const std::vector<Value> values = ByRole(conv.operands, kResult, conv.result());
  const Type& output = values[kOutput].type();
  return output.size() == 0
             ? 0
             : output.size() / output.bounds().back() * values[kKernel].type().size();
}

template <Role kResult>
Types InferConvGrad(const Instruction& conv, const Types& declared) {
  const Type result = Type::Of(ProductType(conv, declared), OnlyDeclared(declared).sizes());
  const Types types = ByRole(TypesOf(conv.operands), kResult, result);
  Unify(ConvSizes(types[kInput], types[kKernel], conv.as<Window>()), types[kOutput].sizes());
  return {result};
}

template <Role kResult, typename T>
std::vector<T> Convolve(const Instruction& conv, const Arrays& operands) {
  const Types types = ByRole(TypesOf(conv.operands), kResult, conv.result().type());
  std::vector<std::vector<T>> data =
      ByRole<std::vector<T>>({Widened<T>(operands[0]), Widened<T>(operands[1])}, kResult,
                             std::vector<T>(conv.result().type().size()));
  const KernelShape k(types[kKernel].shape, types[kInput].rank() - 2);
  const auto multiply = [&](int64_t from, int64_t tap, int64_t to) {
    for (int64_t g = 0; g < k.groups; ++g) {
      for (int64_t i = 0; i < k.inputs; ++i) {
        T& x = data[kInput][(from * k.groups + g) * k.inputs + i];
        for (int64_t o = 0; o < k.outputs; ++o) {
          T& w = data[kKernel][((tap * k.inputs + i) * k.groups + g) * k.outputs + o];
          T& y = data[kOutput][(to * k.groups + g) * k.outputs + o];
          if constexpr (kResult == kOutput) y = MultiplyAdd(x, w, y);
          if constexpr (kResult == kInput) x = MultiplyAdd(y, w, x);
          if constexpr (kResult == kKernel) w = MultiplyAdd(x, y, w);
        }
      }
    }
  };
  ForEachTap(types[kInput].shape, k.window, types[kOutput].shape, conv.as<Window>(), multiply);
  return data[kResult];
}

template <Role kResult>
Arrays EvaluateConv(const Instruction& conv, const Arrays& operands) {
  const Type& type = conv.result().type();
  return {InWideArithmetic(type.dtype, type,
                           [&]<typename T>(T) { return Convolve<kResult, T>(conv, operands); })};
}

Sizes PoolSizes(const Type& x, const Window& at) {
  RequireImage(x);
  Require(at.dilations.empty(), "takes no dilations");
  const Sizes shape = Slide(x.sizes(), at.size, at, x.sizes().back());
  for (size_t axis = 0; axis < at.size.size(); ++axis) {
    Require(MayBeAtMost(at.low[axis], at.size[axis] - 1) &&
                MayBeAtMost(at.high[axis], at.size[axis] - 1) &&
                MayBeAtMost(1, x.sizes()[axis + 1]),
            "a window would hold nothing but padding");
  }
  return shape;
}

IndexMap MapPool(const Instruction& pool, size_t /*result*/) {
  IndexMap map = MapSliding(pool, pool.as<Window>().size);
  map.axes.emplace_back(Accesses{Access{pool.result().rank() - 1}});
  return map;
}

IndexMap MapPoolGrad(const Instruction& grad, size_t /*result*/) {
  return SameIndex(grad, AxesBetween(1, grad.result().rank() - 1));
}

// The type of a tap's position in its window: a byte where that will do, as it is kept for the
// backward pass.
DType TapType(const Window& at) {
  return ElementCount(at.size) <= UINT8_MAX ? DType::kUInt8 : DType::kInt32;
}

// As ForEachTap, but for each channel, and with the positions of elements.
template <typename Visitor>
void ForEachPooled(const Shape& input, const Shape& output, const Window& at, Visitor visit) {
  const int64_t channels = input.back();
  ForEachTap(input, at.size, output, at, [&](int64_t from, int64_t tap, int64_t to) {
    for (int64_t c = 0; c < channels; ++c) visit(from * channels + c, tap, to * channels + c);
  });
}

Types InferMaxPool(const Instruction& pool, const Types& /*declared*/) {
  if (!IsByte(pool.operands[0].dtype())) RequireFloat(pool.operands[0].type());
  const Sizes sizes = PoolSizes(pool.operands[0].type(), pool.as<Window>());
  return {Type::Of(pool.operands[0].dtype(), sizes), Type::Of(TapType(pool.as<Window>()), sizes)};
}

Arrays EvaluateMaxPool(const Instruction& pool, const Arrays& operands) {
  const Doubles x = operands[0].ToVector<double>();
  Doubles largest(pool.result().type().size(), -std::numeric_limits<double>::infinity());
  Doubles taps(largest.size(), -1);
  const auto for_each_tap = [&](auto visit) {
    ForEachPooled(operands[0].shape(), pool.result().shape(), pool.as<Window>(), visit);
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
  const Type x = Type::Of(grad.operands[0].dtype(), OnlyDeclared(declared).sizes());
  RequireFloat(x);
  for (const Value pooled : grad.operands) Unify(PoolSizes(x, grad.as<Window>()), pooled.sizes());
  Require(grad.op == Op::kAvgPoolGrad || grad.operands[1].dtype() == TapType(grad.as<Window>()),
          "the taps must be those that max_pool gives");
  return {x};
}

Arrays EvaluateMaxPoolGrad(const Instruction& grad, const Arrays& operands) {
  const Doubles dy = operands[0].ToVector<double>();
  const Dims taps = operands[1].ToVector<int64_t>();
  Doubles dx(grad.result().type().size());
  ForEachPooled(grad.result().shape(), operands[0].shape(), grad.as<Window>(),
                [&](int64_t from, int64_t tap, int64_t to) {
                  if (taps[to] == tap) dx[from] += dy[to];
                });
  return {Rounded(dx, grad.result())};
}

Types InferAvgPool(const Instruction& pool, const Types& /*declared*/) {
  RequireFloat(pool.operands[0].type());
  return {
      Type::Of(pool.operands[0].dtype(), PoolSizes(pool.operands[0].type(), pool.as<Window>()))};
}

Arrays EvaluateAvgPoolOrGrad(const Instruction& pool, const Arrays& operands) {
  const bool forward = pool.op == Op::kAvgPool;
  const Shape& input = forward ? operands[0].shape() : pool.result().shape();
  const Shape& output = forward ? pool.result().shape() : operands[0].shape();
  Doubles counts(ElementCount(output));
  ForEachPooled(input, output, pool.as<Window>(),
                [&](int64_t, int64_t, int64_t to) { ++counts[to]; });
  const Doubles given = operands[0].ToVector<double>();
  Doubles result(pool.result().type().size());
  ForEachPooled(input, output, pool.as<Window>(), [&](int64_t from, int64_t, int64_t to) {
    result[forward ? to : from] += given[forward ? from : to] / counts[to];
  });
  return {Rounded(result, pool.result())};
}

}  // namespace

Definitions WindowOps() {
  Definitions ops = {
      {.op = Op::kConv,
       .name = "conv",
       .operands = {2},
       .traits = kProduct | kReadsAnyLayout,
       .infer = InferConv,
       .evaluate = EvaluateConv<kOutput>,
       .index_map = MapConv,
       .multiplications = CountConv<kOutput>},
      {.op = Op::kConvInputGrad,
       .name = "conv_input_grad",
       .operands = {2},
       .traits = kProduct | kReadsAnyLayout,
       .infer = InferConvGrad<kInput>,
       .evaluate = EvaluateConv<kInput>,
       .index_map = MapConvInputGrad,
       .multiplications = CountConv<kInput>},
      {.op = Op::kConvKernelGrad,
       .name = "conv_kernel_grad",
       .operands = {2},
       .traits = kProduct,
       .infer = InferConvGrad<kKernel>,
       .evaluate = EvaluateConv<kKernel>,
       .index_map = MapConvKernelGrad,
       .multiplications = CountConv<kKernel>},
      {.op = Op::kMaxPool,
       .name = "max_pool",
       .operands = {1},
       .traits = kPool,
       .infer = InferMaxPool,
       .evaluate = EvaluateMaxPool,
       .index_map = MapPool},
      {.op = Op::kMaxPoolGrad,
       .name = "max_pool_grad",
       .operands = {2},
       .infer = InferPoolGrad,
       .evaluate = EvaluateMaxPoolGrad,
       .index_map = MapPoolGrad},
      {.op = Op::kAvgPool,
       .name = "avg_pool",
       .operands = {1},
       .traits = kPool,
       .infer = InferAvgPool,
       .evaluate = EvaluateAvgPoolOrGrad,
       .index_map = MapPool},
      {.op = Op::kAvgPoolGrad,
       .name = "avg_pool_grad",
       .operands = {1},
       .infer = InferPoolGrad,
       .evaluate = EvaluateAvgPoolOrGrad,
       .index_map = MapPoolGrad},
  };
  for (OpDefinition& op : ops) {
    op.traits |= kArithmetic | kAnchor;
    op.attributes = Window();
  }
  return ops;
}

}  // namespace kerf::ir
