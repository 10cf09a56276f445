// The reductions and products of ops.h.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <string_view>

#include "ir/builder.h"
#include "kerf/tensor/ops.h"
#include "tensor/promotion.h"
#include "tensor/recorded.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using ir::Dims;
using ir::Op;
using tensor::Recorded;
using tensor::ValueOf;
using tensor::Wrap;

tensor::OpCall ReductionCall(std::string_view class_name, const Tensor& x, const Ints& axes,
                             bool keepdims) {
  return {class_name, {x}, {{"axis", axes}, {"keepdims", keepdims}}};
}

ir::Value KeepDims(ir::Value reduced, const Tensor& x, const Dims& axes) {
  ir::Sizes sizes = tensor::DimsOf(x.sizes());
  for (const int64_t axis : axes) sizes[axis] = 1;
  return ir::Reshape(reduced, sizes);
}

Tensor Reduce(std::string_view class_name, Op op, DType dtype, const Tensor& x, const Ints& axes,
              bool keepdims) {
  return Recorded(ReductionCall(class_name, x, axes, keepdims), [&] {
    const Dims resolved = tensor::ResolveAxes(axes, x.rank());
    const ir::Value reduced = ir::Reduce(op, ValueOf(x, dtype), resolved);
    return Wrap(keepdims ? KeepDims(reduced, x, resolved) : reduced);
  });
}

Tensor ArgReduce(std::string_view class_name, Op op, const Tensor& x, std::optional<int64_t> axis,
                 bool keepdims) {
  return Recorded({class_name, {x}, {{"axis", axis}, {"keepdims", keepdims}}}, [&] {
    const Dims axes = tensor::ResolveAxes(axis ? Ints(*axis) : Ints(), x.rank());
    const ir::Value position = axis ? ir::ArgReduce(op, ValueOf(x), axes[0])
                                    : ir::ArgReduce(op, ValueOf(Reshape(x, {-1})), 0);
    return Wrap(keepdims ? KeepDims(position, x, axes) : position);
  });
}

// Sums of narrow integers would soon overflow.
DType AccumulatorType(DType dtype) {
  if (IsFloat(dtype) || InfoOf(dtype).bits >= 32) return dtype;
  return InfoOf(dtype).kind == DTypeInfo::kUnsigned ? DType::kUInt32 : DType::kInt32;
}

Tensor Cumulative(std::string_view class_name, Op op, const Tensor& x,
                  std::optional<int64_t> axis) {
  return Recorded({class_name, {x}, {{"axis", axis}}}, [&] {
    if (!axis) return Cumulative(class_name, op, Reshape(x, {-1}), 0);
    const DType dtype = x.dtype() == DType::kBool ? DType::kInt32 : x.dtype();
    return Wrap(ir::Cumulative(op, ValueOf(x, dtype), tensor::ResolveAxis(*axis, x.rank())));
  });
}

Tensor Sorting(std::string_view class_name, ir::Value ir::Ranked::* part, const Tensor& x,
               int64_t axis) {
  return Recorded({class_name, {x}, {{"axis", axis}}}, [&] {
    return MoveAxis(Wrap(ir::Sort(ValueOf(MoveAxis(x, axis, -1))).*part), -1, axis);
  });
}

// An operand of Einsum, with a label for each axis: a letter, or for the axes that "..." stands
// for, a negative number that counts from the last of them.
struct Term {
  ir::Value value;
  Dims labels;

  int64_t AxisOf(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }
  bool Has(int64_t label) const { return ir::Contains(labels, label); }

  void SumOut(const Dims& axes) {
    value = ir::Sum(value, axes);
    labels = ir::Pick(labels, ir::AxesBesides(std::ssize(labels), axes));
  }
};

Dims ParseLabels(std::string_view text, int64_t elided) {
  Dims labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("...")) {
      for (int64_t label = -elided; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(text[i])) != 0) {
      labels.push_back(text[i]);
    } else {
      throw Error(fmt::format("Einsum's subscripts cannot hold '{}'.", text[i]));
    }
  }
  return labels;
}

Term ParseTerm(std::string_view text, ir::Value value) {
  Term term = {value, ParseLabels(text, value.rank() - std::ssize(ParseLabels(text, 0)))};
  if (std::ssize(term.labels) != value.rank()) {
    throw Error(fmt::format("Einsum's subscripts \"{}\" do not fit the shape {}.", text,
                            ShapeToString(value.shape())));
  }
  // A label that comes twice takes the diagonal.
  for (int64_t axis = value.rank() - 1; axis > 0; --axis) {
    const int64_t first = term.AxisOf(term.labels[axis]);
    if (first == axis) continue;
    const ir::Type type = ir::Type::Of(DType::kInt32, term.value.sizes());
    const ir::Value diagonal = ir::Equal(ir::Iota(value.function(), type, {first}),
                                         ir::Iota(value.function(), type, {axis}));
    term.value = ir::Select(diagonal, term.value, ir::ScalarLike(value, 0));
    term.SumOut({axis});
  }
  return term;
}

// Sums over the axes that are not `needed` and that `other` lacks, and drops those to broadcast.
void DropPrivateAxes(Term& term, const Term& other, const Dims& needed) {
  Dims axes;
  for (int64_t axis = 0; axis < term.value.rank(); ++axis) {
    const int64_t label = term.labels[axis];
    if (other.Has(label)
            ? term.value.shape()[axis] == 1 && other.value.shape()[other.AxisOf(label)] != 1
            : !ir::Contains(needed, label)) {
      axes.push_back(axis);
    }
  }
  term.SumOut(axes);
}

Term Contract(Term lhs, Term rhs, const Dims& needed) {
  DropPrivateAxes(lhs, rhs, needed);
  DropPrivateAxes(rhs, lhs, needed);
  DropPrivateAxes(lhs, rhs, needed);
  ir::DotAxes axes;
  Dims batch;
  Dims free;
  for (const int64_t label : lhs.labels) {
    if (!rhs.Has(label)) {
      free.push_back(label);
      continue;
    }
    const bool kept = ir::Contains(needed, label);
    (kept ? axes.lhs_batch : axes.lhs_contract).push_back(lhs.AxisOf(label));
    (kept ? axes.rhs_batch : axes.rhs_contract).push_back(rhs.AxisOf(label));
    if (kept) batch.push_back(label);
  }
  for (const int64_t label : rhs.labels) {
    if (!lhs.Has(label)) free.push_back(label);
  }
  return {ir::Dot(lhs.value, rhs.value, std::move(axes)), ir::Join(batch, free)};
}

// Without "->", the result has the elided axes and then, sorted, the letters that come once.
Dims ImplicitResult(std::string_view inputs, int64_t elided) {
  Dims labels = ParseLabels("...", elided);
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(inputs, letter) == 1) labels.push_back(letter);
  }
  return labels;
}

}  // namespace

Tensor Sum(const Tensor& x, const Ints& axes, bool keepdims) {
  return Reduce("Sum", Op::kReduceSum, AccumulatorType(x.dtype()), x, axes, keepdims);
}

Tensor Prod(const Tensor& x, const Ints& axes, bool keepdims) {
  return Reduce("Prod", Op::kReduceProd, AccumulatorType(x.dtype()), x, axes, keepdims);
}

Tensor Max(const Tensor& x, const Ints& axes, bool keepdims) {
  return Reduce("Max", Op::kReduceMax, x.dtype(), x, axes, keepdims);
}

Tensor Min(const Tensor& x, const Ints& axes, bool keepdims) {
  return Reduce("Min", Op::kReduceMin, x.dtype(), x, axes, keepdims);
}

Tensor Any(const Tensor& x, const Ints& axes, bool keepdims) {
  return Reduce("Any", Op::kReduceMax, DType::kBool, x, axes, keepdims);
}

Tensor All(const Tensor& x, const Ints& axes, bool keepdims) {
  return Reduce("All", Op::kReduceMin, DType::kBool, x, axes, keepdims);
}

Tensor Mean(const Tensor& x, const Ints& axes, bool keepdims) {
  return Recorded(ReductionCall("Mean", x, axes, keepdims), [&] {
    const Dims resolved = tensor::ResolveAxes(axes, x.rank());
    const ir::Value mean = ir::Mean(ValueOf(x, tensor::FloatResultType({x})), resolved);
    return Wrap(keepdims ? KeepDims(mean, x, resolved) : mean);
  });
}

Tensor Var(const Tensor& x, const Ints& axes, bool keepdims) {
  return Recorded(ReductionCall("Var", x, axes, keepdims), [&] {
    const DType dtype = tensor::FloatResultType({x});
    const Tensor wide = Cast(x, ComputedAs(dtype));
    return Cast(Mean(Square(wide - Mean(wide, axes, kKeepDims)), axes, keepdims), dtype);
  });
}

Tensor Std(const Tensor& x, const Ints& axes, bool keepdims) {
  return Recorded(ReductionCall("Std", x, axes, keepdims), [&] {
    const DType dtype = tensor::FloatResultType({x});
    return Cast(Sqrt(Var(Cast(x, ComputedAs(dtype)), axes, keepdims)), dtype);
  });
}

Tensor LogSumExp(const Tensor& x, const Ints& axes, bool keepdims) {
  return Recorded(ReductionCall("Logsumexp", x, axes, keepdims), [&] {
    const DType dtype = tensor::FloatResultType({x});
    const Tensor largest = StopGradient(Max(Cast(x, ComputedAs(dtype)), axes, kKeepDims));
    const Tensor shift = Where(IsFinite(largest), largest, 0);
    const Tensor result = Cast(Log(Sum(Exp(x - shift), axes, kKeepDims)) + shift, dtype);
    return keepdims ? result : Squeeze(result, axes);
  });
}

Tensor ArgMax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return ArgReduce("Argmax", Op::kReduceMax, x, axis, keepdims);
}

Tensor ArgMin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return ArgReduce("Argmin", Op::kReduceMin, x, axis, keepdims);
}

Tensor Cumsum(const Tensor& x, std::optional<int64_t> axis) {
  return Cumulative("Cumsum", Op::kCumsum, x, axis);
}

Tensor Cumprod(const Tensor& x, std::optional<int64_t> axis) {
  return Cumulative("Cumprod", Op::kCumprod, x, axis);
}

Tensor Sort(const Tensor& x, int64_t axis) { return Sorting("Sort", &ir::Ranked::values, x, axis); }

Tensor ArgSort(const Tensor& x, int64_t axis) {
  return Sorting("Argsort", &ir::Ranked::positions, x, axis);
}

std::pair<Tensor, Tensor> TopK(const Tensor& x, int64_t k) {
  if (k < 0 || !MayBeAtMost(k, x.size(-1).dim())) {
    throw Error(fmt::format(
        "k cannot exceed the size of the last axis, or be negative, but is {} for the shape {}.", k,
        ShapeToString(x.shape())));
  }
  const Tensors top = tensor::RecordedAll({"TopK", {x}, {{"k", k}}}, [&] {
    const auto [values, positions] = ir::TopK(ValueOf(x), k);
    return Tensors{Wrap(values), Wrap(positions)};
  });
  return {top[0], top[1]};
}

Tensor Matmul(const Tensor& x, const Tensor& y) {
  return Recorded({"Matmul", {x, y}}, [&] {
    if (x.rank() == 0 || y.rank() == 0 ||
        !MayBeEqual(x.size(-1).dim(), y.size(y.rank() == 1 ? 0 : -2).dim())) {
      throw Error(fmt::format("Matmul cannot multiply the shapes {} and {}.",
                              ShapeToString(x.shape()), ShapeToString(y.shape())));
    }
    if (y.rank() > 2) return Einsum(x.rank() == 1 ? "j,...jk->...k" : "...ij,...jk->...ik", {x, y});
    return Einsum(y.rank() == 1 ? "...j,j->..." : "...j,jk->...k", {x, y});
  });
}

Tensor Einsum(const std::string& subscripts, const std::vector<Tensor>& operands) {
  return Recorded({"Einsum", operands, {{"subscripts", subscripts}}}, [&] {
    std::string text = subscripts;
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::string inputs = text.substr(0, arrow);
    if (std::ranges::count(inputs, ',') + 1 != std::ssize(operands)) {
      throw Error(fmt::format("Einsum's subscripts \"{}\" do not describe {} operands.", subscripts,
                              operands.size()));
    }

    const DType dtype = tensor::ResultType(operands);
    std::vector<Term> terms;
    int64_t elided = 0;
    for (size_t start = 0; const Tensor& operand : operands) {
      const std::string labels = inputs.substr(start, inputs.find(',', start) - start);
      start += labels.size() + 1;
      terms.push_back(ParseTerm(labels, ValueOf(operand, AccumulatorType(dtype))));
      for (const int64_t label : terms.back().labels) elided = std::max(elided, -label);
    }
    const Dims result = arrow == std::string::npos ? ImplicitResult(inputs, elided)
                                                   : ParseLabels(text.substr(arrow + 2), elided);

    Term product = terms[0];
    for (size_t next = 1; next < terms.size(); ++next) {
      Dims needed = result;
      for (size_t later = next + 1; later < terms.size(); ++later) {
        needed = ir::Join(needed, terms[later].labels);
      }
      product = Contract(product, terms[next], needed);
    }
    DropPrivateAxes(product, {}, result);
    if (!std::ranges::is_permutation(product.labels, result)) {
      throw Error(fmt::format(
          "The result in Einsum's \"{}\" repeats a letter, or has one that no operand has.",
          subscripts));
    }
    Dims permutation;
    for (const int64_t label : result) permutation.push_back(product.AxisOf(label));
    // Keras keeps the wide sums of int8 alone.
    return Wrap(ir::Convert(ir::Transpose(product.value, permutation),
                            dtype == DType::kInt8 ? DType::kInt32 : dtype));
  });
}

}  // namespace kerf
