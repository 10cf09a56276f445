#include "codegen/contraction.h"

#include <functional>
#include <optional>
#include <vector>

#include "ir/reduction.h"

namespace kerf::codegen {
namespace {

using ir::AxesBesides;
using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;

// Reduces over the unrolled k: `combine` takes the result so far, and the next k.
int Fold(Elements& nest, const Unrolling& unrolling, Op op, DType dtype,
         const std::function<int(int, const Index&)>& combine) {
  std::vector<int> starts;
  for (int64_t chain = 0; chain < unrolling.chains; ++chain) {
    starts.push_back(unrolling.looped ? nest.Partial(op, dtype)
                                      : nest.Constant(ir::ReductionIdentity(op, dtype)));
  }
  std::vector<int> chains = starts;
  for (int64_t i = 0; i < ElementCount(unrolling.counts); ++i) {
    Index k = unrolling.first;
    for (int64_t axis = std::ssize(k) - 1, rest = i; axis >= 0; rest /= unrolling.counts[axis--]) {
      k[axis].constant += rest % unrolling.counts[axis];
    }
    chains[i % unrolling.chains] = combine(chains[i % unrolling.chains], k);
  }
  for (size_t i = 0; unrolling.looped && i < chains.size(); ++i) {
    chains[i] = nest.Total(starts[i], chains[i]);
  }
  for (size_t i = 0; i + 1 < chains.size(); i += 2) {
    chains.push_back(nest.Apply(ir::Combiner(op), dtype, {chains[i], chains[i + 1]}));
  }
  return chains.back();
}

struct Guarded {
  Index index;
  int guard;
};

// The element of the image that a tap of the window at `pixel` falls on. The last of `pixel` is the
// image's channel.
Guarded UnderTap(Elements& nest, const Instruction& op, Index pixel, const Index& tap, int guard) {
  const auto& at = op.as<ir::Window>();
  for (size_t axis = 0; axis < at.strides.size(); ++axis) {
    Affine& place = pixel[axis + 1];
    place = place * at.strides[axis] + tap[axis] * at.dilation(axis) - nest.Size(at.low[axis]);
    const ir::Dim extent = op.operands[0].sizes()[axis + 1];
    // A channelwise tile may overhang a row whose length is free.
    const bool overhangs =
        !extent.constant() && axis + 1 == at.strides.size() && Contraction(op).channelwise;
    if (at.low[axis] + at.high[axis] != 0 || overhangs) guard = nest.Inside(place, extent, guard);
  }
  return {pixel, guard};
}

// Of pooling, or of a convolution's kernel.
Dims WindowOf(const Instruction& op) {
  const auto& at = op.as<ir::Window>();
  if (!at.size.empty()) return at.size;
  return ir::Pick(op.operands[1].shape(), AxesBesides(std::ssize(at.strides)));
}

// The other way round, for an image's gradient: a window that has a tap on the pixel.
struct Cover {
  Index window, tap;
  int has_tap = kAlways, guard = kAlways;  // The window exists too where the second holds.
};

// k counts back through those windows, from the last. Nothing if it never meets a tap.
std::optional<Cover> Covering(Elements& nest, const Instruction& grad, const Index& pixel,
                              const Index& k) {
  const auto& at = grad.as<ir::Window>();
  const Dims taps = WindowOf(grad);
  Cover cover = {pixel};
  auto& [window, tap, has_tap, guard] = cover;
  for (size_t axis = 0; axis < k.size(); ++axis) {
    const auto [last, within] =
        nest.Divide(pixel[axis + 1] + nest.Size(at.low[axis]), at.strides[axis]);
    window[axis + 1] = last - k[axis];
    tap.push_back(within + k[axis] * at.strides[axis]);
    if (tap[axis] == nest.Fixed(tap[axis].constant) && tap[axis].constant >= taps[axis])
      return std::nullopt;
    if (taps[axis] % at.strides[axis] != 0) has_tap = nest.Inside(tap[axis], taps[axis], has_tap);
  }
  guard = has_tap;
  for (size_t axis = 1; axis <= k.size(); ++axis)
    guard = nest.Inside(window[axis], grad.operands[0].sizes()[axis], guard);
  return cover;
}

int DotFactor(Elements& nest, const Instruction& dot, size_t side, const Index& index,
              const Index& k, int guard) {
  const Contraction axes(dot);
  const auto& at = dot.as<ir::DotAxes>();
  const Dims& batch = side == 0 ? at.lhs_batch : at.rhs_batch;
  const Dims& contract = side == 0 ? at.lhs_contract : at.rhs_contract;
  const Dims free = AxesBesides(dot.operands[side].rank(), ir::Join(batch, contract));
  const Index known =
      Join(Pick(index, ir::Join(axes.batch, side == 0 ? axes.rows : axes.columns)), k);
  // A panel may overhang columns whose number is free.
  if (side == 1 && !axes.columns.empty() && dot.result().shape().back() == kNone)
    guard = nest.Inside(index.back(), dot.result().sizes().back(), guard);
  return nest.At(dot.operands[side],
                 Pick(known, ir::InversePermutation(ir::Join(ir::Join(batch, free), contract))),
                 guard);
}

// k is a tap, then an input channel of the group.
int ConvFactor(Elements& nest, const Instruction& conv, size_t side, Index index, Index k,
               int guard) {
  const Value kernel = conv.operands[1];
  const auto [group, output] = nest.Divide(index.back(), kernel.shape().back());
  if (side == 1) {
    if (kernel.rank() > conv.result().rank()) k.push_back(group);
    return nest.At(kernel, Join(k, {output}), guard);
  }
  index.back() = group * kernel.shape()[k.size() - 1] + k.back();
  const auto [place, inside] = UnderTap(nest, conv, index, k, guard);
  return nest.At(conv.operands[0], place, inside);
}

// k is a pixel of the output.
int KernelGradFactor(Elements& nest, const Instruction& grad, size_t side, const Index& index,
                     const Index& k, int guard) {
  const Shape& kernel = grad.result().shape();
  const size_t input = k.size() - 1;
  const Affine group = index.size() > input + 2 ? index[input + 1] : nest.Fixed(0);
  if (side == 1)
    return nest.At(grad.operands[1], Join(k, {group * kernel.back() + index.back()}), guard);
  const auto [place, inside] =
      UnderTap(nest, grad, Join(k, {group * kernel[input] + index[input]}), index, guard);
  return nest.At(grad.operands[0], place, inside);
}

int DepthwiseGradTap(Elements& nest, const Instruction& grad, const Cover& cover, int sum) {
  const Index weight = Join(cover.tap, {nest.Fixed(0), cover.window.back(), nest.Fixed(0)});
  const int dy = nest.At(grad.operands[0], cover.window, cover.guard);
  return nest.MultiplyAdd(dy, nest.At(grad.operands[1], weight, cover.has_tap), sum);
}

// x over how many taps of the window at `pixel` fall inside an image.
int OverTapCount(Elements& nest, int x, const Instruction& op, const ir::Sizes& image,
                 const Index& pixel) {
  const auto& at = op.as<ir::Window>();
  const DType dtype = op.result().dtype();
  int count = nest.Constant(1, dtype);
  for (size_t axis = 0; axis < at.size.size(); ++axis) {
    const Affine start = pixel[axis + 1] * at.strides[axis] - nest.Size(at.low[axis]);
    const auto clamp = [&](const Affine& place) { return nest.Clamp(place, image[axis + 1] + 1); };
    const Affine taps = at.low[axis] + at.high[axis] == 0
                            ? nest.Fixed(at.size[axis])
                            : clamp(start + at.size[axis]) - clamp(start);
    count = nest.Apply(Op::kMul, dtype, {count, nest.Number(taps, dtype)});
  }
  const int share = nest.Apply(Op::kDiv, dtype, {nest.Constant(1, dtype), count});
  return nest.Apply(Op::kMul, dtype, {x, share});
}

int Pool(Elements& nest, const Instruction& pool, const Index& index, const Unrolling& unrolling,
         int guard) {
  const Value x = pool.operands[0];
  const bool sums = pool.op == Op::kAvgPool;
  const int folded =
      Fold(nest, unrolling, sums ? Op::kReduceSum : Op::kReduceMax, x.dtype(),
           [&](int so_far, const Index& tap) {
             const auto [place, inside] = UnderTap(nest, pool, index, tap, guard);
             const int next = nest.At(x, place, inside);
             const bool is_first = nest.nest().expressions[so_far].kind == Expression::kConstant;
             if (!sums && is_first) return nest.Select(inside, next, so_far);
             const int both = nest.Apply(sums ? Op::kAdd : Op::kMax, x.dtype(), {so_far, next});
             return sums ? both : nest.Select(inside, both, so_far);
           });
  return sums ? OverTapCount(nest, folded, pool, x.sizes(), index) : folded;
}

int PoolGradTap(Elements& nest, const Instruction& grad, const Cover& cover, int sum) {
  const auto& at = grad.as<ir::Window>();
  const Value dy = grad.operands[0];
  const Index& index = cover.window;
  int covers = cover.guard;
  int share = nest.At(dy, index, covers);
  if (grad.op == Op::kAvgPoolGrad) {
    share = OverTapCount(nest, share, grad, grad.result().sizes(), index);
  } else {
    const Value winners = grad.operands[1];
    const int mine = nest.Number(nest.Position(cover.tap, at.size), winners.dtype());
    covers = nest.Apply(Op::kEqual, DType::kBool, {nest.At(winners, index, covers), mine});
  }
  return nest.Select(covers, nest.Apply(Op::kAdd, dy.dtype(), {sum, share}), sum);
}

}  // namespace

Contraction::Contraction(const Instruction& op) : op(op) {
  const Value rhs = op.operands.back();
  const Shape& shape = op.result().shape();
  const int64_t rank = std::ssize(shape);
  const auto* window = std::get_if<ir::Window>(&op.attributes);
  const int64_t spatial = window != nullptr ? std::ssize(window->strides) : 0;
  columns = {rank - 1};
  if (op.op == Op::kDot) {
    const auto& at = op.as<ir::DotAxes>();
    batch = ir::AxesBetween(0, std::ssize(at.lhs_batch));
    rhs_batch = at.rhs_batch;
    rhs_reduction = at.rhs_contract;
    rhs_columns = AxesBesides(rhs.rank(), ir::Join(rhs_batch, rhs_reduction));
    columns = ir::AxesBetween(rank - std::ssize(rhs_columns), rank);
  } else if (op.op == Op::kConv) {
    rhs_reduction = ir::AxesBetween(0, spatial + 1);
    rhs_columns = ir::AxesBetween(spatial + 1, rhs.rank());
    groups = shape.back() / rhs.shape().back();
    channelwise = groups > 1 && rhs.shape().back() == 1 && rhs.shape()[spatial] == 1;
  } else if (op.op == Op::kConvKernelGrad) {
    rhs_reduction = ir::AxesBetween(0, spatial + 1);
    channelwise = rank == spatial + 3 && shape.back() == 1 && shape[spatial] == 1;
    columns = channelwise ? Dims{rank - 2} : ir::AxesBetween(spatial + 1, rank);
  } else {
    channelwise = true;
  }
  rows = AxesBesides(rank, ir::Join(batch, columns));
  reduction = IsPool(op.op) || IsImageGradient(op.op) ? ir::ToSizes(WindowOf(op))
                                                      : Pick(rhs.sizes(), rhs_reduction);
  for (int64_t i = 0; IsImageGradient(op.op) && i < spatial; ++i) {
    reduction[i] = CeilDivide(reduction[i], window->strides[i]);
  }
}

Unrolling Unrolled(const Elements& nest, const Instruction& op) {
  const Shape all = BoundsOf(Contraction(op).reduction);
  return {Index(all.size(), nest.Fixed(0)), all};
}

int Factor(Elements& nest, const Instruction& op, size_t side, const Index& index, const Index& k,
           int guard) {
  if (op.op == Op::kDot) return DotFactor(nest, op, side, index, k, guard);
  if (op.op == Op::kConv) return ConvFactor(nest, op, side, index, k, guard);
  return KernelGradFactor(nest, op, side, index, k, guard);
}

int ContractionElement(Elements& nest, const Instruction& op, const Index& index,
                       const Unrolling& unrolling, int guard) {
  if (IsPool(op.op)) return Pool(nest, op, index, unrolling, guard);
  return Fold(nest, unrolling, Op::kReduceSum, op.result().dtype(), [&](int sum, const Index& k) {
    if (IsImageGradient(op.op)) {
      const std::optional<Cover> cover = Covering(nest, op, index, k);
      const auto add = op.op == Op::kConvInputGrad ? DepthwiseGradTap : PoolGradTap;
      return cover ? add(nest, op, *cover, sum) : sum;
    }
    std::vector<int> left, right;
    for (int64_t term = 0; term < unrolling.terms; ++term) {
      Index own = k;
      if (!own.empty()) own.back() = own.back() * unrolling.terms + term;
      left.push_back(Factor(nest, op, 0, index, own));
      right.push_back(Factor(nest, op, 1, index, own));
    }
    return nest.Dot(left, right, sum);
  });
}

int WinningTap(Elements& nest, const Instruction& pool, const Index& index,
               const Unrolling& unrolling, int largest) {
  const DType dtype = pool.results[1].dtype();
  return Fold(nest, unrolling, Op::kReduceMin, dtype, [&](int first, const Index& tap) {
    const auto [place, inside] = UnderTap(nest, pool, index, tap, kAlways);
    const int next = nest.At(pool.operands[0], place, inside);
    const int loses = nest.Apply(Op::kLess, DType::kBool, {next, largest});
    const int number = nest.Number(nest.Position(tap, pool.as<ir::Window>().size), dtype);
    const int earlier = nest.Apply(Op::kMin, dtype, {first, number});
    return nest.Select(inside, nest.Select(loses, first, earlier), first);
  });
}

}  // namespace kerf::codegen
