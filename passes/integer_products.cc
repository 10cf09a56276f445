#include "passes/integer_products.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/widening.h"

namespace kerf::passes {
namespace {

using ir::AxesBetween;
using ir::Dims;
using ir::Instruction;
using ir::Join;
using ir::Op;
using ir::Sizes;
using ir::Value;

constexpr int64_t kDeepest = INT32_MAX / (UINT8_MAX * UINT8_MAX);

bool IsPlain(Quantized& x, const Dims& summed) {
  const auto varies = [&](const Table* table) {
    return table->groups || table->VariesAlong(summed);
  };
  return ir::IsByte(x.codes.dtype()) && std::ranges::none_of(x.tables(), varies) &&
         (!x.zero || Interval::Of(x.zero->values).IsWithin(Interval::Of(x.codes.dtype())));
}

// The same numbers from codes of the other sign, if they are not of this one. A zero point is then
// an int32, and is there only if it may not be zero.
void ToType(Quantized& x, DType dtype) {
  Value zero = x.zero ? ir::Convert(x.zero->values, DType::kInt32)
                      : ir::Scalar(x.codes.function(), 0, DType::kInt32);
  if (x.codes.dtype() != dtype) {
    const double half = dtype == DType::kUInt8 ? 128 : -128;
    x.codes = ir::Convert(ir::Apply(Op::kXor, {x.codes, ScalarLike(x.codes, -half)}), dtype);
    zero = zero + half;
  }
  x.zero = Interval::Of(zero).IsWithin({0, 0}) ? std::nullopt : std::optional(Table{zero});
}

void ToInt16(Quantized& x) {
  ToType(x, x.codes.dtype());
  x.codes = ir::Convert(x.codes, DType::kInt16);
  if (x.zero) x.codes = x.codes - ir::Convert(x.zero->values, DType::kInt16);
  x.zero.reset();
}

void ToLeftType(Quantized& x, const ir::Machine& machine) {
  machine.narrow.byte_dot ? ToType(x, *machine.narrow.byte_dot) : ToInt16(x);
}

// With zeros after the end of an axis, up to whole words.
Value InWords(Value x, int64_t axis, int64_t terms) {
  Dims low(x.rank()), high(x.rank());
  high[axis] = (terms - x.shape()[axis] % terms) % terms;
  return high == low ? x : ir::Pad(x, low, high, ScalarLike(x, 0));
}

Value SumOf(Value codes, const Dims& axes) {
  return ir::Sum(ir::Convert(codes, DType::kInt32), axes);
}

// `place(table, side)` spreads one over the result.
Value Scaled(Value sums, DType dtype, const Quantized& left, const Quantized& right,
             const auto& place) {
  Value scale;
  for (const Quantized* x : {&left, &right}) {
    for (const Table& each : x->scales) {
      const Value own = each.values.rank() == 0 ? each.values : place(each.values, x == &right);
      scale = scale ? scale * own : own;
    }
  }
  return scale ? ir::Convert(sums, dtype) * scale : ir::Convert(sums, dtype);
}

// As [batch..., rows..., k] and [batch..., k, columns...].
Value Dot(const Instruction& dot, Quantized a, Quantized b, const ir::Machine& machine) {
  const auto& at = dot.as<ir::DotAxes>();
  const std::optional<int64_t> depth =
      ProductOf(ir::Pick(a.codes.sizes(), at.lhs_contract)).constant();
  if (!depth || *depth > kDeepest || !IsPlain(a, at.lhs_contract) || !IsPlain(b, at.rhs_contract))
    return {};
  ToLeftType(a, machine);
  ToType(b, DType::kInt8);
  const Sizes result = dot.result().sizes();
  const Dims rows = ir::AxesBesides(a.codes.rank(), Join(at.lhs_batch, at.lhs_contract)),
             columns = ir::AxesBesides(b.codes.rank(), Join(at.rhs_batch, at.rhs_contract));
  const int64_t batch = std::ssize(at.lhs_batch), last = batch + std::ssize(rows);
  const Dims own[] = {AxesBetween(0, last),
                      Join(AxesBetween(0, batch), AxesBetween(last, std::ssize(result)))};
  const auto place = [&](Value table, bool is_right) {
    if (table.rank() == 0) return table;
    const Dims kept = is_right ? Join(at.rhs_batch, columns) : Join(at.lhs_batch, rows);
    const Value sorted =
        ir::Transpose(table, Join(kept, is_right ? at.rhs_contract : at.lhs_contract));
    return ir::Broadcast(ir::Reshape(sorted, ir::Pick(table.sizes(), kept)), result, own[is_right]);
  };
  Sizes right_sizes = ir::Pick(result, own[1]);
  right_sizes.insert(right_sizes.begin() + batch, *depth);
  const Value left =
      ir::Reshape(ir::Transpose(a.codes, Join(Join(at.lhs_batch, rows), at.lhs_contract)),
                  Join<ir::Dim>(ir::Pick(result, own[0]), {*depth}));
  const Value right = ir::Reshape(
      ir::Transpose(b.codes, Join(Join(at.rhs_batch, at.rhs_contract), columns)), right_sizes);
  const int64_t terms = machine.narrow.Terms(left.dtype(), right.dtype());
  Value sums =
      ir::Dot(InWords(left, last, terms), InWords(right, batch, terms),
              {{last}, {batch}, AxesBetween(0, batch), AxesBetween(0, batch)}, DType::kInt32);
  if (a.zero) {
    Value by_column = ir::Broadcast(SumOf(right, {batch}), result, own[1]);
    if (b.zero) by_column = by_column - place(b.zero->values, true) * static_cast<double>(*depth);
    sums = sums - by_column * place(a.zero->values, false);
  }
  if (b.zero)
    sums = sums - ir::Broadcast(SumOf(left, {last}), result, own[0]) * place(b.zero->values, true);
  return Scaled(sums, dot.result().dtype(), a, b, place);
}

Value Conv(const Instruction& conv, Quantized a, Quantized b, const ir::Machine& machine) {
  const int64_t channels = a.codes.rank() - 1;
  const Shape kernel = b.codes.shape();
  const Dims summed = AxesBetween(0, channels);
  if (ElementCount(ir::Pick(kernel, summed)) > kDeepest ||
      !IsPlain(a, ir::AxesBesides(channels + 1)) || !IsPlain(b, summed))
    return {};
  for (Table* table : a.tables()) table->values = ir::Reshape(table->values, Sizes());
  ToType(b, DType::kInt8);
  const bool is_depthwise = ir::IsPlainDepthwise(conv);
  // A kernel's zero point would take a second convolution.
  if (b.zero) ToInt16(b);
  if (is_depthwise) {
    ToType(a, a.codes.dtype());
  } else {
    b.codes.dtype() == DType::kInt16 ? ToInt16(a) : ToLeftType(a, machine);
  }
  const auto place = [&](Value table, bool /*is_right*/) {
    Shape outputs = kernel;
    std::fill_n(outputs.begin(), channels, 1);
    return ir::Reshape(ir::BroadcastTo(table, outputs), {conv.result().size(channels)});
  };

  ir::Window window = conv.as<ir::Window>();
  Value image = a.codes, weights = b.codes;
  const Sizes none(window.low.size());
  if (a.zero && (window.low != none || window.high != none)) {
    const auto on_all_axes = [&](ir::Extents& sizes) {
      return Join<ir::Dim>(Join<ir::Dim>({0}, std::exchange(sizes, none)), {0});
    };
    image = ir::Pad(image, on_all_axes(window.low), on_all_axes(window.high),
                    ir::Convert(a.zero->values, image.dtype()));
  }
  if (std::ssize(kernel) == image.rank()) {
    const int64_t terms = machine.narrow.Terms(image.dtype(), weights.dtype());
    image = InWords(image, channels, terms);
    weights = InWords(weights, channels - 1, terms);
  }
  Value sums = ir::Conv(image, weights, window, DType::kInt32);
  if (a.zero)
    sums = sums - ir::Reshape(SumOf(b.codes, summed), {sums.size(channels)}) * a.zero->values;
  return Scaled(sums, conv.result().dtype(), a, b, place);
}

}  // namespace

Value AsIntegerProduct(const Instruction& product, Quantized left, Quantized right,
                       const ir::Machine& machine) {
  return (product.op == Op::kDot ? Dot : Conv)(product, std::move(left), std::move(right), machine);
}

}  // namespace kerf::passes
