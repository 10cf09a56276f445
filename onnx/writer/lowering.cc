#include "onnx/writer/lowering.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/attention.h"
#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/rewriter.h"
#include "kerf/base/error.h"
#include "passes/pattern.h"
#include "passes/pipeline.h"

namespace kerf::onnx {
namespace {

using ir::Apply, ir::Dims, ir::Instruction, ir::Op, ir::Value;
using Values = std::vector<Value>;

Value Below(Value x, double limit) { return Less(x, ScalarLike(x, limit)); }
Value Both(Value x, Value y) { return x ? Apply(Op::kAnd, {x, y}) : y; }
Value Clamp(Value x, Value low, Value high) {
  return Apply(Op::kMin, {Apply(Op::kMax, {x, low}), high});
}

// Each element's place along one axis.
Value Places(ir::Function& function, const ir::Sizes& sizes, int64_t axis,
             DType dtype = DType::kInt64) {
  return Broadcast(Iota(function, ir::Type::Of(dtype, {sizes[axis]}), {0}), sizes, {axis});
}

Value Log1p(Value x) {
  const Value sum = x + 1, rounded = sum - 1;
  return Select(Equal(rounded, x), Log(sum),
                Select(Equal(rounded, ScalarLike(x, 0)), x, Log(sum) * (x / rounded)));
}

Value Expm1(Value x) {
  const Value power = Exp(x);
  return Select(Below(Apply(Op::kAbs, {x}), 1), Tanh(x * 0.5) * (power + 1), power - 1);
}

// 1 - erf(x) has no digits left in the tail. This fit of Press and others is within 1.2e-7 of the
// value.
Value Erfc(Value x) {
  constexpr double kFit[] = {-0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806,
                             0.09678418,  0.37409196, 1.00002368,  -1.26551223};
  const Value t = 1 / (Apply(Op::kAbs, {x}) * 0.5 + 1);
  Value exponent = ScalarLike(x, 0.17087277);
  for (const double coefficient : kFit) exponent = exponent * t + coefficient;
  return Select(Below(x, 0.5), 1 - Erf(x), t * Exp(exponent - x * x));
}

// It holds of -0 too.
Value HasSign(Value x) { return Below(x + 1 / x, 0); }

Value Atan2(Value y, Value x) {
  const Value slope = Apply(Op::kAtan, {Select(Equal(y, ScalarLike(y, 0)), y, y / x)});
  const Value half_turn =
      Select(HasSign(y), ScalarLike(y, -std::numbers::pi), ScalarLike(y, std::numbers::pi));
  return Select(HasSign(x), slope + half_turn, slope);
}

// ONNX shifts only unsigned numbers, and by less than their width.
Value Shift(Op op, Value x, Value by) {
  const Value wide = Convert(x, DType::kInt64), count = Convert(by, DType::kInt64),
              zero = ScalarLike(wide, 0);
  const bool has_sign = op == Op::kShiftRight && InfoOf(x.dtype()).kind == DTypeInfo::kSigned;
  const Value fill = has_sign ? Select(Below(wide, 0), ScalarLike(wide, -1), zero) : zero;
  const Value bounded = Clamp(count, zero, ScalarLike(count, 63));
  const Value bits = Apply(op, {Convert(Apply(Op::kXor, {wide, fill}), DType::kUInt64),
                                Convert(bounded, DType::kUInt64)});
  return Convert(
      Apply(Op::kXor, {Select(Equal(bounded, count), Convert(bits, DType::kInt64), zero), fill}),
      x.dtype());
}

Value Iota(const Instruction& op, ir::Function& function) {
  const ir::Sizes sizes = op.result().sizes(), own = ir::Pick(sizes, op.axes());
  const Value places = ir::Iota(function, ir::Type::Of(DType::kInt64, {ir::ProductOf(own)}), {0});
  return Broadcast(Reshape(Convert(places, op.result().dtype()), own), sizes, op.axes());
}

// The IR clamps an index. One that was checked, and then counted from the end if negative, goes to
// the runtime as it was given, which does both itself.
Value Index(Value index, const ir::Dim& size) {
  using namespace passes::patterns;  // NOLINT(google-build-using-namespace): for the formula.
  const auto length = static_cast<double>(size.constant().value_or(0));
  if (const Match m = MatchValue(Select(Less(x, 0), x + length, x), index); m && size.constant()) {
    if ((m[x].ProducedBy(Op::kConvert) ? m[x].producer()->operands[0] : m[x])
            .ProducedBy(Op::kCheck))
      return m[x];
  }
  return Clamp(index, ScalarLike(index, 0), SizeLike(index, size - 1));
}

Value Pick(const Instruction& op, Values in) {
  const auto [axis, batch] = op.as<ir::Indexing>();
  const size_t first = op.op == Op::kGather ? 1 : 2;
  for (size_t i = first; i < in.size(); ++i)
    in[i] = Index(in[i], in[0].size(axis + static_cast<int64_t>(i - first)));
  if (op.op == Op::kGather || batch == 0) return Clone(op, in[0].function(), in)[0];
  // ScatterND has no batch axes, so they get indices too.
  Values indices;
  for (int64_t i = 0; i < batch; ++i) indices.push_back(Places(in[0].function(), in[2].sizes(), i));
  indices.insert(indices.end(), in.begin() + 2, in.end());
  const auto forwards = [&](Value x, int64_t count) {
    const Dims moved = ir::Join(ir::AxesBesides(batch), ir::AxesBetween(axis, axis + count));
    return ir::Join(moved, ir::AxesBesides(x.rank(), moved));
  };
  const Dims order = forwards(in[0], std::ssize(in) - 2);
  const Value updates = Transpose(in[1], forwards(in[1], in[2].rank() - batch));
  return Transpose(Scatter(op.op, Transpose(in[0], order), updates, indices, {}),
                   ir::InversePermutation(order));
}

// A dynamic_slice gathers from the whole, and an update_slice from the part.
Value AtOffset(const Instruction& op, const Values& in) {
  const bool updates = op.op == Op::kUpdateSlice;
  const ir::Sizes part = (updates ? in[1] : op.result()).sizes();
  Value y = in[updates ? 1 : 0], is_inside;
  for (auto given = in.end() - std::ssize(op.axes()); const int64_t axis : op.axes()) {
    const Value offset = Convert(*given++, DType::kInt64), zero = ScalarLike(offset, 0);
    const Value start = Clamp(offset, zero, SizeLike(offset, in[0].size(axis) - part[axis]));
    const Value places =
        Places(y.function(), {op.result().size(axis)}, 0) + (updates ? -start : start);
    const Value bounded = updates ? Clamp(places, zero, SizeLike(places, part[axis] - 1)) : places;
    y = Gather(y, bounded, axis);
    if (updates)
      is_inside = Both(is_inside, Broadcast(Equal(places, bounded), in[0].sizes(), {axis}));
  }
  return is_inside ? Select(is_inside, y, in[0]) : y;
}

Value Cumprod(Value x, const ir::Running& at) {
  const Dims order = ir::Join({at.axis}, ir::AxesBesides(x.rank(), {at.axis}));
  const Value ones =
      Full(x.function(),
           ir::Type::Of(x.dtype(), ir::Pick(x.sizes(), {order.begin() + 1, order.end()})), 1);
  const auto multiply = [](const ir::ScanValues& step) {
    const Value product = step.carries[0] * step.sequences[0];
    return ir::ScanValues{{product}, {product}};
  };
  return Transpose(ir::Scan({{ones}, {Transpose(x, order)}}, multiply, at.backwards).sequences[0],
                   ir::InversePermutation(order));
}

// Runtimes convolve in float32 alone. In any other type it is one dot, with a slice for each tap.
Value ByTaps(const Instruction& conv, Value x, Value kernel) {
  const auto& window = conv.as<ir::Window>();
  const int64_t axes = x.rank() - 2;
  const Shape taps(kernel.shape().begin(), kernel.shape().begin() + axes),
      strides = ir::RowMajorStrides(taps);
  const int64_t count = ElementCount(taps), depth = kernel.shape()[axes],
                groups = x.shape().back() / depth;
  const Value padded = Pad(x, ir::Join(ir::Join({0}, window.low), {0}),
                           ir::Join(ir::Join({0}, window.high), {0}), ScalarLike(x, 0));
  const Value matrices = Reshape(kernel, Shape{count * depth, groups, kernel.shape().back()});
  ir::Sizes read = conv.result().sizes();
  read.back() = groups * depth;
  Values columns;
  for (int64_t tap = 0; tap < count; ++tap) {
    ir::Strided from = {ir::Sizes(x.rank()), ir::Join(ir::Join({1}, window.strides), {1})};
    for (int64_t i = 0; i < axes; ++i)
      from.start[i + 1] = tap / strides[i] % taps[i] * window.dilation(i);
    columns.push_back(Reshape(SliceOfSizes(padded, from, read),
                              {ir::ProductOf({read.begin(), read.end() - 1}), groups, depth}));
  }
  return Reshape(Transpose(Dot(Concatenate(columns, 2), matrices, {{2}, {0}, {1}, {1}}), {1, 0, 2}),
                 conv.result().sizes());
}

// In the usual spelling, which runtimes recognize, as Kerf does.
Value Attend(const ir::AttentionInputs& in, const ir::Attending& how) {
  constexpr double kHidden = -1e30;
  const auto by_head = [&](Value x) {
    const ir::Sizes sizes = x.sizes();
    const int64_t copies = in.query.shape()[2] / x.shape()[2];
    if (copies == 1) return x;
    return Reshape(Broadcast(x, {sizes[0], sizes[1], sizes[2], copies, sizes[3]}, {0, 1, 2, 4}),
                   {sizes[0], sizes[1], in.query.size(2), sizes[3]});
  };
  Value scores = Dot(in.query, by_head(in.key), {{3}, {3}, {0, 2}, {0, 2}}) * how.scale, sees;
  for (const Value x : in.modifiers) {
    if (IsFloat(x.dtype())) scores = scores + x;
    if (x.dtype() == DType::kBool) sees = Both(sees, x);
  }
  const ir::Sizes pairs = {scores.size(2), scores.size(3)};
  const Value lag = Places(scores.function(), pairs, 0) + Convert(in.position, DType::kInt64) -
                    Places(scores.function(), pairs, 1);
  if (how.causal) sees = Both(sees, Less(ScalarLike(lag, -1), lag));
  if (how.window > 0)
    sees = Both(sees, Below(Apply(Op::kAbs, {lag}), static_cast<double>(how.window)));
  Value weights =
      ir::Softmax(sees ? Select(sees, scores, ScalarLike(scores, kHidden)) : scores, {3});
  if (sees && !how.averages) weights = Select(sees, weights, ScalarLike(weights, 0));
  return Transpose(Dot(weights, by_head(in.value), {{3}, {1}, {0, 1}, {0, 2}}), {0, 2, 1, 3});
}

// The standard has most operators in every type, and runtimes in a few.
DType WidelyImplemented(const Instruction& op, DType dtype) {
  const bool is_logical = op.op == Op::kAnd || op.op == Op::kOr || op.op == Op::kXor ||
                          op.op == Op::kEqual || op.op == Op::kNotEqual;
  if (IsFloat(dtype) || (dtype == DType::kBool && is_logical)) return dtype;
  if (ByteSize(dtype) < 4) return DType::kInt32;
  return dtype == DType::kUInt32 || (dtype == DType::kUInt64 && op.op == Op::kSelect)
             ? DType::kInt64
             : dtype;
}

Values InWiderType(const Instruction& op, Values in) {
  const bool computes = (IsElementwise(op.op) && op.op != Op::kConvert && op.op != Op::kBitcast) ||
                        IsReduction(op.op) || op.op == Op::kPad || op.op == Op::kCumsum ||
                        op.op == Op::kArgsort;
  const DType dtype = computes ? in.back().dtype() : DType::kFloat32,
              wide = WidelyImplemented(op, dtype);
  if (wide == dtype) return {};
  for (Value& x : std::span(in).subspan(op.op == Op::kSelect ? 1 : 0)) x = Convert(x, wide);
  return {Convert(Clone(op, in[0].function(), in)[0], op.result().dtype())};
}

std::unique_ptr<ir::Function> Lower(const ir::Function& function);

Values Spelling(const Instruction& op, const Values& in, ir::Function& target) {
  if (IsControlFlow(op.op)) return Clone(op, target, in, {.regions = MapRegions(op, Lower)});
  if (Has(op.op, ir::kScatter) || op.op == Op::kGather) return {Pick(op, in)};
  switch (op.op) {
    case Op::kLog1p:
      return {Log1p(in[0])};
    case Op::kExpm1:
      return {Expm1(in[0])};
    case Op::kErfc:
      return {Erfc(in[0])};
    case Op::kAtan2:
      return {Atan2(in[0], in[1])};
    case Op::kShiftLeft:
    case Op::kShiftRight:
      return {Shift(op.op, in[0], in[1])};
    case Op::kIota:
      return {Iota(op, target)};
    case Op::kDynamicSlice:
    case Op::kUpdateSlice:
      return {AtOffset(op, in)};
    case Op::kCumprod:
      return {Cumprod(in[0], op.as<ir::Running>())};
    case Op::kSoftmax:
    case Op::kLogSoftmax:
      return op.axes().size() == 1 ? Values() : Expand(op, in);
    case Op::kConv:
      return op.result().dtype() == DType::kFloat32 ? Values() : Values{ByTaps(op, in[0], in[1])};
    case Op::kAttentionGrad:
      return Expand(op, in);
    case Op::kAttention: {
      Values results = Expand(op, in);
      if (op.as<ir::Attending>().dropout == 0)
        results[0] = Attend(ir::AttentionInputs::Of(op.op, in), op.as<ir::Attending>());
      return results;
    }
    case Op::kConvert: {  // Cast is undefined beyond an integer's range.
      const DTypeInfo& to = InfoOf(op.result().dtype());
      if (!IsFloat(in[0].dtype()) || !IsInteger(op.result().dtype()) || to.digits > 16) return {};
      const Value x = Convert(in[0], ComputedAs(in[0].dtype()));
      const double end = std::ldexp(1, to.digits);
      return {Convert(
          Clamp(x, ScalarLike(x, to.kind == DTypeInfo::kSigned ? -end : 0), ScalarLike(x, end - 1)),
          op.result().dtype())};
    }
    default:
      return InWiderType(op, in);
  }
}

std::unique_ptr<ir::Function> Lower(const ir::Function& function) {
  return ir::Rewrite(function, Spelling);
}

}  // namespace

std::unique_ptr<ir::Function> LowerForOnnx(const ir::Function& function) {
  std::vector<passes::Pass> passes = passes::Pipeline({});
  passes.erase(std::ranges::find(passes, "simplify", &passes::Pass::name) + 1, passes.end());
  passes.insert(passes.end(), {{"lower-for-onnx", Lower}, passes.back()});
  auto lowered = passes::RunPasses(function, passes);
  if (!lowered.ok()) throw Error(std::string(lowered.status().message()));
  return *std::move(lowered);
}

}  // namespace kerf::onnx
