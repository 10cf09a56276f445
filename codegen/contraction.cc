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

// Combines the terms: `step` takes what has been combined so far, and a term's index.
int Fold(Elements& nest, const Terms& terms, Op reduction, DType dtype,
         const std::function<int(int, const Index&)>& step) {
  std::vector<int> starts;
  for (int64_t chain = 0; chain < terms.chains; ++chain) {
    starts.push_back(terms.looped ? nest.Partial(reduction, dtype)
                                  : nest.Constant(ir::ReductionIdentity(reduction, dtype)));
  }
  std::vector<int> chains = starts;
  for (int64_t i = 0; i < ElementCount(terms.counts); ++i) {
    Index term = terms.first;
    for (int64_t axis = std::ssize(term) - 1, rest = i; axis >= 0; rest /= terms.counts[axis--]) {
      term[axis].constant += rest % terms.counts[axis];
    }
    chains[i % terms.chains] = step(chains[i % terms.chains], term);
  }
  for (size_t i = 0; terms.looped && i < chains.size(); ++i) {
    chains[i] = nest.Total(starts[i], chains[i]);
  }
  for (size_t i = 0; i + 1 < chains.size(); i += 2) {
    chains.push_back(nest.Apply(ir::Combiner(reduction), dtype, {chains[i], chains[i + 1]}));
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
  const ir::Attributes& at = op.attributes;
  for (size_t axis = 0; axis < at.strides.size(); ++axis) {
    const int64_t dilation = at.dilations.empty() ? 1 : at.dilations[axis];
    Affine& place = pixel[axis + 1];
    place = place * at.strides[axis] + tap[axis] * dilation - at.low[axis];
    if (at.low[axis] + at.high[axis] == 0) continue;
    guard = nest.Inside(place, op.operands[0].shape()[axis + 1], guard);
  }
  return {pixel, guard};
}

// Of pooling, or of a convolution's kernel.
Dims WindowOf(const Instruction& op) {
  const ir::Attributes& at = op.attributes;
  if (!at.window.empty()) return at.window;
  return ir::Pick(op.operands[1].shape(), AxesBesides(std::ssize(at.strides)));
}

// The other way round, for an image's gradient: a window that has a tap on the pixel.
struct Cover {
  Index window, tap;
  int has_tap = kAlways, guard = kAlways;  // The window exists too where the second holds.
};

// A term counts back through those windows, from the last. Nothing if it never meets a tap.
std::optional<Cover> Covering(Elements& nest, const Instruction& grad, const Index& pixel,
                              const Index& term) {
  const ir::Attributes& at = grad.attributes;
  const Dims taps = WindowOf(grad);
  Cover cover = {pixel};
  auto& [window, tap, has_tap, guard] = cover;
  for (size_t axis = 0; axis < term.size(); ++axis) {
    const auto [last, within] = nest.Divide(pixel[axis + 1] + at.low[axis], at.strides[axis]);
    window[axis + 1] = last - term[axis];
    tap.push_back(within + term[axis] * at.strides[axis]);
    if (tap[axis] == nest.Fixed(tap[axis].constant) && tap[axis].constant >= taps[axis])
      return std::nullopt;
    if (taps[axis] % at.strides[axis] != 0) has_tap = nest.Inside(tap[axis], taps[axis], has_tap);
  }
  guard = has_tap;
  for (size_t axis = 1; axis <= term.size(); ++axis)
    guard = nest.Inside(window[axis], grad.operands[0].shape()[axis], guard);
  return cover;
}

int DotFactor(Elements& nest, const Instruction& dot, size_t side, const Index& index,
              const Index& term, int guard) {
  const Contraction axes(dot);
  const ir::Attributes& at = dot.attributes;
  const Dims& batch = side == 0 ? at.lhs_batch : at.rhs_batch;
  const Dims& contract = side == 0 ? at.lhs_contract : at.rhs_contract;
  const Dims free = AxesBesides(dot.operands[side].rank(), ir::Join(batch, contract));
  const Index known =
      Join(Pick(index, ir::Join(axes.batch, side == 0 ? axes.rows : axes.columns)), term);
  return nest.At(dot.operands[side],
                 Pick(known, ir::InversePermutation(ir::Join(ir::Join(batch, free), contract))),
                 guard);
}

// A term is a tap, then an input channel of the group.
int ConvFactor(Elements& nest, const Instruction& conv, size_t side, Index index, Index term,
               int guard) {
  const Value kernel = conv.operands[1];
  const auto [group, output] = nest.Divide(index.back(), kernel.shape().back());
  if (side == 1) {
    if (kernel.rank() > conv.result().rank()) term.push_back(group);
    return nest.At(kernel, Join(term, {output}), guard);
  }
  index.back() = group * kernel.shape()[term.size() - 1] + term.back();
  const auto [place, inside] = UnderTap(nest, conv, index, term, guard);
  return nest.At(conv.operands[0], place, inside);
}

// A term is a pixel of the output.
int KernelGradFactor(Elements& nest, const Instruction& grad, size_t side, const Index& index,
                     const Index& term, int guard) {
  const Shape& kernel = grad.result().shape();
  const size_t input = term.size() - 1;
  const Affine group = index.size() > input + 2 ? index[input + 1] : nest.Fixed(0);
  if (side == 1)
    return nest.At(grad.operands[1], Join(term, {group * kernel.back() + index.back()}), guard);
  const auto [place, inside] =
      UnderTap(nest, grad, Join(term, {group * kernel[input] + index[input]}), index, guard);
  return nest.At(grad.operands[0], place, inside);
}

int DepthwiseGradTerm(Elements& nest, const Instruction& grad, const Cover& cover, int sum) {
  const Index weight = Join(cover.tap, {nest.Fixed(0), cover.window.back(), nest.Fixed(0)});
  const int dy = nest.At(grad.operands[0], cover.window, cover.guard);
  return nest.MultiplyAdd(dy, nest.At(grad.operands[1], weight, cover.has_tap), sum);
}

// x over how many taps of the window at `pixel` fall inside an image.
int OverTapCount(Elements& nest, int x, const Instruction& op, const Shape& image,
                 const Index& pixel) {
  const ir::Attributes& at = op.attributes;
  const DType dtype = op.result().dtype();
  int count = nest.Constant(1, dtype);
  for (size_t axis = 0; axis < at.window.size(); ++axis) {
    const Affine start = pixel[axis + 1] * at.strides[axis] - at.low[axis];
    const auto clamp = [&](const Affine& place) { return nest.Clamp(place, image[axis + 1] + 1); };
    const Affine taps = at.low[axis] + at.high[axis] == 0
                            ? nest.Fixed(at.window[axis])
                            : clamp(start + at.window[axis]) - clamp(start);
    count = nest.Apply(Op::kMul, dtype, {count, nest.Number(taps, dtype)});
  }
  const int share = nest.Apply(Op::kDiv, dtype, {nest.Constant(1, dtype), count});
  return nest.Apply(Op::kMul, dtype, {x, share});
}

int Pool(Elements& nest, const Instruction& pool, const Index& index, const Terms& terms,
         int guard) {
  const Value x = pool.operands[0];
  const bool sums = pool.op == Op::kAvgPool;
  const int folded =
      Fold(nest, terms, sums ? Op::kReduceSum : Op::kReduceMax, x.dtype(),
           [&](int so_far, const Index& tap) {
             const auto [place, inside] = UnderTap(nest, pool, index, tap, guard);
             const int next = nest.At(x, place, inside);
             const bool is_first = nest.nest().expressions[so_far].kind == Expression::kConstant;
             if (!sums && is_first) return nest.Select(inside, next, so_far);
             const int both = nest.Apply(sums ? Op::kAdd : Op::kMax, x.dtype(), {so_far, next});
             return sums ? both : nest.Select(inside, both, so_far);
           });
  return sums ? OverTapCount(nest, folded, pool, x.shape(), index) : folded;
}

int PoolGradTerm(Elements& nest, const Instruction& grad, const Cover& cover, int sum) {
  const ir::Attributes& at = grad.attributes;
  const Value dy = grad.operands[0];
  const Index& index = cover.window;
  int covers = cover.guard;
  int share = nest.At(dy, index, covers);
  if (grad.op == Op::kAvgPoolGrad) {
    share = OverTapCount(nest, share, grad, grad.result().shape(), index);
  } else {
    const Value winners = grad.operands[1];
    const int mine = nest.Number(nest.Position(cover.tap, at.window), winners.dtype());
    covers = nest.Apply(Op::kEqual, DType::kBool, {nest.At(winners, index, covers), mine});
  }
  return nest.Select(covers, nest.Apply(Op::kAdd, dy.dtype(), {sum, share}), sum);
}

}  // namespace

Contraction::Contraction(const Instruction& op) : op(op) {
  const ir::Attributes& at = op.attributes;
  const Value rhs = op.operands.back();
  const Shape& shape = op.result().shape();
  const int64_t rank = std::ssize(shape);
  const int64_t spatial = std::ssize(at.strides);
  batch = ir::AxesBetween(0, std::ssize(at.lhs_batch));
  columns = {rank - 1};
  if (op.op == Op::kDot) {
    rhs_batch = at.rhs_batch;
    rhs_terms = at.rhs_contract;
    rhs_columns = AxesBesides(rhs.rank(), ir::Join(rhs_batch, rhs_terms));
    columns = ir::AxesBetween(rank - std::ssize(rhs_columns), rank);
  } else if (op.op == Op::kConv) {
    rhs_terms = ir::AxesBetween(0, spatial + 1);
    rhs_columns = ir::AxesBetween(spatial + 1, rhs.rank());
    groups = shape.back() / rhs.shape().back();
    channelwise = groups > 1 && rhs.shape().back() == 1 && rhs.shape()[spatial] == 1;
  } else if (op.op == Op::kConvKernelGrad) {
    rhs_terms = ir::AxesBetween(0, spatial + 1);
    channelwise = rank == spatial + 3 && shape.back() == 1 && shape[spatial] == 1;
    columns = channelwise ? Dims{rank - 2} : ir::AxesBetween(spatial + 1, rank);
  } else {
    channelwise = true;
  }
  rows = AxesBesides(rank, ir::Join(batch, columns));
  terms = at.window.empty() ? ir::Pick(rhs.shape(), rhs_terms) : at.window;
  if (IsImageGradient(op.op)) {
    terms = WindowOf(op);
    for (int64_t i = 0; i < spatial; ++i) terms[i] = ir::CeilDivide(terms[i], at.strides[i]);
  }
}

Terms Unrolled(const Elements& nest, const Instruction& op) {
  const Shape all = Contraction(op).terms;
  return {Index(all.size(), nest.Fixed(0)), all};
}

int Factor(Elements& nest, const Instruction& op, size_t side, const Index& index,
           const Index& term, int guard) {
  if (op.op == Op::kDot) return DotFactor(nest, op, side, index, term, guard);
  if (op.op == Op::kConv) return ConvFactor(nest, op, side, index, term, guard);
  return KernelGradFactor(nest, op, side, index, term, guard);
}

int ContractionElement(Elements& nest, const Instruction& op, const Index& index,
                       const Terms& terms, int guard) {
  if (IsPool(op.op)) return Pool(nest, op, index, terms, guard);
  return Fold(nest, terms, Op::kReduceSum, op.result().dtype(), [&](int sum, const Index& term) {
    if (IsImageGradient(op.op)) {
      const std::optional<Cover> cover = Covering(nest, op, index, term);
      const auto add = op.op == Op::kConvInputGrad ? DepthwiseGradTerm : PoolGradTerm;
      return cover ? add(nest, op, *cover, sum) : sum;
    }
    const int left = Factor(nest, op, 0, index, term);
    return nest.MultiplyAdd(left, Factor(nest, op, 1, index, term), sum);
  });
}

int WinningTap(Elements& nest, const Instruction& pool, const Index& index, const Terms& terms,
               int largest) {
  const DType dtype = pool.results[1].dtype();
  return Fold(nest, terms, Op::kReduceMin, dtype, [&](int first, const Index& tap) {
    const auto [place, inside] = UnderTap(nest, pool, index, tap, kAlways);
    const int next = nest.At(pool.operands[0], place, inside);
    const int loses = nest.Apply(Op::kLess, DType::kBool, {next, largest});
    const int number = nest.Number(nest.Position(tap, pool.attributes.window), dtype);
    const int earlier = nest.Apply(Op::kMin, dtype, {first, number});
    return nest.Select(inside, nest.Select(loses, first, earlier), first);
  });
}

}  // namespace kerf::codegen
