#include "passes/convolutions.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "base/limits.h"
#include "ir/builder.h"
#include "ir/cost.h"
#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "ir/winograd.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"
#include "passes/narrow_convolutions.h"
#include "passes/precision.h"
#include "passes/sequence_convolutions.h"

namespace kerf::passes {
namespace {

using ir::CeilDivide;
using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;

std::optional<ir::Winograd> ChooseWinograd(const Instruction& conv, bool fixed_weights,
                                           const ir::Machine& machine) {
  if (const auto cheapest = CheapestWinograd(conv, fixed_weights, machine)) {
    ir::Remarks::Add(
        conv, "Winograd's {0}x{0} convolution is estimated at {1:.0f}% of the direct one's cost.",
        cheapest->side, 100 * cheapest->share);
    return ir::Winograd(cheapest->side);
  }
  if (WinogradApplies(conv)) {
    ir::Remarks::Add(conv,
                     "Winograd's convolution would save too little here, after its transforms and "
                     "larger weights.");
  }
  return std::nullopt;
}

bool IsWorthPadding(const Instruction& conv, const ir::CostModel& costs) {
  const ir::Sizes none(conv.as<ir::Window>().low.size());
  return conv.operands[0].shape().back() < costs.fewest_unpadded_channels &&
         (conv.as<ir::Window>().low != none || conv.as<ir::Window>().high != none);
}

// The last spatial axis is padded together with the channels, which fills the vectors.
Value PaddedInMemory(Value x, const ir::Window& at) {
  ir::Sizes rows = x.sizes();
  const ir::Dim channels = rows.back();
  rows.pop_back();
  ir::Sizes low = ir::Join<ir::Dim>({0}, at.low), high = ir::Join<ir::Dim>({0}, at.high);
  const ir::Dim width = low.back() + rows.back() + high.back();
  for (ir::Sizes* sizes : {&rows, &low, &high}) sizes->back() = sizes->back() * channels;
  const Value padded = ir::Pad(ir::Reshape(x, rows), low, high, ir::ScalarLike(x, 0));
  return ir::Reshape(padded,
                     ir::Join(padded.type().WithSize(x.rank() - 2, width).sizes(), {channels}));
}

// Element q·stride + r of the result sees only the taps k for which r + low - k·dilation is a
// multiple of the stride. For each phase r, those make a plain convolution over q.
class Transposed {
 public:
  // Which taps a phase has, and how far it reaches past dy, must be constants. Where they are not,
  // it makes a larger result for which they are, and cuts that down.
  Transposed(const Instruction& op, Value dy)
      : dy_(dy),
        at_(op.as<ir::Window>()),
        wanted_(op.result().sizes()),
        shape_(wanted_),
        cut_(wanted_.size()) {
    for (int64_t axis = 0; axis < std::ssize(at_.strides); ++axis) {
      const int64_t stride = at_.strides[axis];
      const ir::Dim steps = dy.size(axis + 1);
      const std::optional<int64_t> excess =
          (CeilDivide(shape_[axis + 1], stride) - steps).constant();
      // Windows of nothing but padding may leave a free size empty, and a phase cannot be.
      if (at_.low[axis].constant() && excess && (*excess >= 0 || shape_[axis + 1].least() > 0))
        continue;
      const int64_t reach = (op.operands[1].shape()[axis] - 1) * at_.dilations[axis];
      shape_[axis + 1] = (steps + CeilDivide(reach, stride)) * stride;
      cut_[axis + 1] = std::exchange(at_.low[axis], 0);
    }
  }

  Value Make(Value kernel) const {
    const int64_t spatial = std::ssize(at_.strides);
    limits::CheckCount("places within a transposed stride", ElementCount(at_.strides));
    Dims swapped = ir::AxesBesides(kernel.rank());
    std::swap(swapped[spatial], swapped.back());
    const Value all = Phases(dy_, ir::Transpose(kernel, swapped), {});
    return shape_ == wanted_ ? all : ir::SliceOfSizes(all, {cut_, Dims(cut_.size(), 1)}, wanted_);
  }

 private:
  // `window` is settled for the axes before the one that this call splits.
  Value Phases(Value dy, Value kernel, const ir::Window& window) const {
    const int64_t axis = std::ssize(window.strides);
    if (axis == std::ssize(at_.strides)) {
      return ir::Conv(dy, ir::Reverse(kernel, ir::AxesBesides(axis)), window);
    }
    const int64_t stride = at_.strides[axis];
    if (stride == 1) return Phase(dy, kernel, window, 0);
    ir::Sizes interleaved = PhaseShape(axis);
    const auto after = interleaved.begin() + axis + 2;
    const ir::Sizes spread = ir::Join<ir::Dim>(ir::Join<ir::Dim>({interleaved.begin(), after}, {1}),
                                               {after, interleaved.end()});
    std::vector<Value> phases;
    for (int64_t r = 0; r < stride; ++r)
      phases.push_back(ir::Reshape(Phase(dy, kernel, window, r), spread));
    interleaved[axis + 1] = interleaved[axis + 1] * stride;
    const Value all = ir::Reshape(ir::Concatenate(phases, axis + 2), interleaved);
    return interleaved[axis + 1] == shape_[axis + 1]
               ? all
               : ir::SliceAxis(all, axis + 1, 0, shape_[axis + 1]);
  }

  ir::Sizes PhaseShape(int64_t axis) const {
    ir::Sizes shape = shape_;
    for (int64_t i = 0; i <= axis; ++i) shape[i + 1] = CeilDivide(shape[i + 1], at_.strides[i]);
    return shape;
  }

  Value Phase(Value dy, Value kernel, ir::Window window, int64_t r) const {
    const int64_t axis = std::ssize(window.strides);
    const int64_t stride = at_.strides[axis];
    const int64_t dilation = at_.dilations[axis];
    const int64_t size = kernel.shape()[axis];
    const auto zeros = [&] {
      return ir::Full(dy.function(), ir::Type::Of(dy.dtype(), PhaseShape(axis)), 0);
    };
    int64_t first = 0;
    while (first < size && (r + at_.low[axis].most() - first * dilation) % stride != 0) ++first;
    if (first == size) return zeros();

    Dims start(kernel.rank(), 0), tap_strides(kernel.rank(), 1);
    start[axis] = first;
    tap_strides[axis] = stride / std::gcd(stride, dilation);
    kernel = ir::Slice(kernel, start, kernel.shape(), tap_strides);
    const int64_t spacing = dilation / std::gcd(stride, dilation);
    const int64_t reach = (kernel.shape()[axis] - 1) * spacing;
    // The phase sees [begin, end) of dy.
    const int64_t begin = (r + at_.low[axis].most() - first * dilation) / stride - reach;
    const ir::Dim end = PhaseShape(axis)[axis + 1] + (begin + reach);
    const ir::Dim extent = dy.size(axis + 1);
    const int64_t beyond = (end - extent).most();
    if (begin >= extent.most() || end.most() <= 0) return zeros();
    dy = ir::SliceAxis(dy, axis + 1, std::max<int64_t>(begin, 0), beyond < 0 ? end : extent);
    window.strides.push_back(1);
    window.dilations.push_back(spacing);
    window.low.emplace_back(std::max<int64_t>(-begin, 0));
    window.high.emplace_back(std::max<int64_t>(beyond, 0));
    return Phases(dy, kernel, window);
  }

  Value dy_;
  ir::Window at_;
  const ir::Sizes wanted_;
  ir::Sizes shape_, cut_;
};

// Applies `rule(conv, operands, whether the weights are fixed)` to each `op` in scope.
template <typename Rule>
std::unique_ptr<ir::Function> RewriteAll(const ir::Function& function, Op op,
                                         const ProductOptions& options, Rule rule) {
  const std::vector<bool> invariant = InvariantValues(function);
  return ir::Rewrite(function, [&](const Instruction& conv, const std::vector<Value>& in, auto&) {
    const bool in_scope = conv.op == op && std::ranges::none_of(in, ir::IsEmpty) &&
                          !ir::IsEmpty(conv.result()) &&
                          (options.lowers_float32 || conv.result().dtype() != DType::kFloat32);
    const Value result = in_scope ? rule(conv, in, invariant[conv.operands[1].id()]) : Value();
    return result ? std::vector{result} : std::vector<Value>();
  });
}

}  // namespace

std::unique_ptr<ir::Function> LowerConvolutions(const ir::Function& function,
                                                const ProductOptions& options,
                                                const ir::Machine& machine) {
  using Values = std::vector<Value>;
  const auto untranspose = [](const Instruction& conv, const Values& in, bool /*fixed*/) {
    return ir::IsPlainDepthwise(conv) ? Value() : Transposed(conv, in[0]).Make(in[1]);
  };
  const auto lower = [&](const Instruction& conv, const Values& in, bool fixed) {
    const ir::Window& at = conv.as<ir::Window>();
    if (const Value narrow = WithTapsAsColumns(conv, in[0], in[1], machine)) return narrow;
    const bool may_transform = options.winograd &&
                               (options.widens_weights || !fixed || !ir::IsWidened(in[1])) &&
                               !TakesBFloat16(conv, fixed, options, machine);
    if (const auto winograd = may_transform ? ChooseWinograd(conv, fixed, machine) : std::nullopt) {
      return ir::WinogradConv(in[0], in[1], *winograd, at.low, at.high);
    }
    if (const Value tiled =
            may_transform && fixed ? AsSequenceWinograd(conv, in[0], in[1], machine) : Value())
      return tiled;
    if (!IsWorthPadding(conv, machine.costs)) return Value();
    return ir::Conv(PaddedInMemory(in[0], at), in[1], {at.strides, at.dilations},
                    conv.result().dtype());
  };
  const auto lower_gradient = [&](const Instruction& conv, const Values& in, bool /*fixed*/) {
    const ir::Window& at = conv.as<ir::Window>();
    if (const Value narrow = WithTapsAsColumns(conv, in[0], in[1], machine)) return narrow;
    if (!IsWorthPadding(conv, machine.costs)) return Value();
    return ir::ConvKernelGrad(PaddedInMemory(in[0], at), in[1], {at.strides, at.dilations},
                              conv.result().shape());
  };
  std::unique_ptr<ir::Function> lowered =
      RewriteAll(function, Op::kConvInputGrad, options, untranspose);
  lowered = MarkWeights(*RewriteAll(*lowered, Op::kConv, options, lower));
  return RemoveDeadCode(*RewriteAll(*lowered, Op::kConvKernelGrad, options, lower_gradient));
}

}  // namespace kerf::passes
