#include "onnx/known_values.h"

#include <algorithm>

#include "base/limits.h"
#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "kerf/tensor/indexing.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/trace.h"

namespace kerf::onnx {
namespace {

using ir::Op;

// No larger tensor is folded, nor is a program compiled for the values of such an input.
constexpr int64_t kFewElements = 64;

// A copy is a stand-in for what a loop's body is given.
bool CanEvaluate(const ir::Instruction& op) {
  return op.results.size() == 1 && op.regions.empty() && op.op != Op::kCopy &&
         op.op != Op::kHostCall && !op.result().type().is_symbolic() &&
         op.result().type().size() <= KnownValues::kMostElements;
}

// Whether the op's result is made of this operand's elements.
bool IsMoved(const ir::Instruction& op, size_t operand) {
  switch (op.op) {
    case Op::kReshape:
    case Op::kBroadcast:
    case Op::kTranspose:
    case Op::kReverse:
    case Op::kSlice:
    case Op::kPad:
    case Op::kConcatenate:
      return true;
    case Op::kGather:
    case Op::kDynamicSlice:
      return operand == 0;
    case Op::kScatterSet:
    case Op::kUpdateSlice:
      return operand < 2;
    case Op::kSelect:
      return operand > 0;
    default:
      return false;
  }
}

// It truncates. A free divisor stays free if it is a factor.
Size Quotient(const Size& x, const Size& y) {
  if (const auto exact = y.is_free() ? ExactQuotient(x.dim(), y.dim()) : std::nullopt;
      exact && y > 0)
    return Size(*exact);
  const int64_t divisor = y.number();
  if (divisor == 0) throw Error("A size is divided by zero.");
  const int64_t sign = (x < 0) == (divisor < 0) ? 1 : -1;
  return FloorDivide(x < 0 ? 0 - x : x, std::abs(divisor)) * sign;
}

std::optional<Size> Arithmetic(Op op, const Size& x, const Size& y) {
  switch (op) {
    case Op::kAdd:
      return x + y;
    case Op::kSub:
      return x - y;
    case Op::kMul:
      return x * y;
    case Op::kDiv:
      return Quotient(x, y);
    case Op::kRem:
      return x - Quotient(x, y) * y;
    case Op::kNeg:
      return 0 - x;
    case Op::kAbs:
      return x < 0 ? 0 - x : x;
    case Op::kMax:
      return y <= x ? x : y;
    case Op::kMin:
      return x <= y ? x : y;
    case Op::kEqual:
      return x == y;
    case Op::kNotEqual:
      return x != y;
    case Op::kLess:
      return x < y;
    case Op::kLessEqual:
      return x <= y;
    default:
      return std::nullopt;
  }
}

}  // namespace

KnownValues::Known KnownValues::Known::Of(Sizes sizes, const ir::Type& type) {
  if (std::ranges::any_of(sizes, &Size::is_free))
    return {Array::Zeros(type.shape, type.dtype), std::move(sizes)};
  return {Array(type.shape, sizes.numbers()).AsType(type.dtype)};
}

Sizes KnownValues::Known::AsSizes() const {
  return sizes.empty() ? Sizes(numbers.ToVector<int64_t>()) : sizes;
}

Array KnownValues::Known::AsNumbers() const {
  return sizes.empty() ? numbers : Array(numbers.shape(), sizes.numbers()).AsType(numbers.dtype());
}

std::optional<Sizes> KnownValues::SizesIn(const Tensor& x) {
  if (tensor::IsConstant(x)) return Sizes(x.ToArray().ToVector<int64_t>());
  const std::optional<Known>& known = Find(tensor::ValueOf(x));
  return known ? std::optional(known->AsSizes()) : std::nullopt;
}

std::optional<Array> KnownValues::NumbersIn(const Tensor& x) {
  if (tensor::IsConstant(x)) return x.ToArray();
  const std::optional<Known>& known = Find(tensor::ValueOf(x));
  return known ? std::optional(known->AsNumbers()) : std::nullopt;
}

Tensor KnownValues::Folded(const Tensor& x) {
  if (!x || tensor::IsConstant(x) || tensor::IsVariable(x)) return x;
  const ir::Value value = tensor::ValueOf(x);
  if (value.type().is_symbolic() || value.type().size() > kFewElements) return x;
  const std::optional<Known>& known = Find(value, /*may_decide=*/false);
  return known && known->sizes.empty() ? known->numbers : x;
}

std::vector<size_t> KnownValues::InputsBehind(const Tensor& x) const {
  if (!has_inputs_) return {};
  const ir::Function& function = tensor::Trace::Current()->function();
  std::vector<size_t> positions;
  for (const ir::Value parameter : ir::OutlineFrom(function, 0, {tensor::ValueOf(x)}).operands) {
    const size_t position = positions.emplace_back(function.PositionOf(parameter));
    if (function.parameters()[position].is_variable || parameter.type().is_symbolic() ||
        parameter.type().size() > kFewElements)
      return {};
  }
  return positions;
}

Sizes KnownValues::ComputeSizesIn(const Tensor& x) {
  return FindOrCompute(tensor::ValueOf(x)).AsSizes();
}

// A shape is put together from parts, of which most are known.
const KnownValues::Known& KnownValues::FindOrCompute(ir::Value value) {
  if (const std::optional<Known>& known = Find(value)) return *known;
  if (const auto found = computed_.find(value.id()); found != computed_.end()) return found->second;
  if (value.type().is_symbolic() || value.type().size() > limits::kAxes)
    throw Error("A shape depends on values, and has no fixed number of axes.");
  const ir::Instruction* op = value.producer();
  if (op != nullptr && (op->op == Op::kConcatenate ||
                        (op->op == Op::kReshape && !op->operands[0].ProducedBy(Op::kReshape)))) {
    Operands operands;
    for (const ir::Value part : op->operands) operands.push_back(&FindOrCompute(part));
    return computed_.emplace(value.id(), Evaluate(*op, operands)).first->second;
  }
  const Tensor flat = Cast(Reshape(tensor::Wrap(value), {-1}), DType::kInt64);
  const Tensor checked = tensor::Checked(
      flat, flat >= 0, "A size that depends on values is {}, and cannot be negative.");
  Sizes sizes;
  for (int64_t i = 0; i < value.type().size(); ++i) sizes.push_back(ArangeTo(checked[i]).size(0));
  return computed_.emplace(value.id(), Known::Of(sizes, value.type())).first->second;
}

// With a stack of its own, since a graph may be deeper than the thread's.
const std::optional<KnownValues::Known>& KnownValues::Find(ir::Value wanted, bool may_decide) {
  auto& by_id = may_decide ? decided_ : undecided_;
  const auto is_plain = [](const ir::Instruction& op, const Operands& operands) {
    const bool moves =
        IsMoved(op, op.op == Op::kSelect ? 1 : 0) && op.result().dtype() == DType::kInt64;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i]->sizes.empty() && op.op != Op::kCheck && (!moves || !IsMoved(op, i)))
        return false;
    }
    return op.op != Op::kCheck ||
           (operands[1]->sizes.empty() &&
            std::ranges::all_of(operands[1]->numbers.values<bool>(), std::identity()));
  };
  for (std::vector<ir::Value> stack = {wanted}; !stack.empty();) {
    const ir::Value value = stack.back();
    const ir::Instruction* op = value.producer();
    if (op == nullptr || !CanEvaluate(*op)) by_id.try_emplace(value.id());
    if (op == nullptr || by_id.contains(value.id())) {
      stack.pop_back();
      continue;
    }
    Operands operands;
    for (const ir::Value operand : op->operands) {
      const auto found = by_id.find(operand.id());
      if (found == by_id.end()) {
        stack.push_back(operand);
        break;
      }
      const std::optional<Known>& known = found->second;
      if (!known) {
        by_id.try_emplace(value.id());
        break;
      }
      operands.push_back(&*known);
    }
    if (operands.size() == op->operands.size())
      by_id.emplace(value.id(), may_decide || is_plain(*op, operands)
                                    ? std::optional(Evaluate(*op, operands))
                                    : std::nullopt);
  }
  return by_id.at(wanted.id());
}

KnownValues::Known KnownValues::Evaluate(const ir::Instruction& op, const Operands& operands) {
  if (op.op == Op::kSize) return Known::Of({Size(op.as<ir::Measure>().size)}, op.result().type());
  if (std::ranges::any_of(operands, [](const Known* x) { return !x->sizes.empty(); })) {
    if (op.op == Op::kCheck &&
        std::ranges::all_of(operands[1]->numbers.values<bool>(), std::identity()))
      return *operands[0];
    if (const auto known =
            IsMoved(op, op.op == Op::kSelect ? 1 : 0) ? Move(op, operands) : Compute(op, operands))
      return *known;
  }
  std::vector<Array> numbers;
  for (const Known* operand : operands) numbers.push_back(operand->AsNumbers());
  return {ir::Evaluate(op, numbers)[0]};
}

// The op moves the elements' places in a list.
std::optional<KnownValues::Known> KnownValues::Move(const ir::Instruction& op,
                                                    const Operands& operands) {
  if (!IsInteger(op.result().dtype()) || ByteSize(op.result().dtype()) < 4) return std::nullopt;
  Sizes all;
  std::vector<Array> given;
  for (const Known* operand : operands) {
    if (!IsMoved(op, given.size())) {
      given.push_back(operand->AsNumbers());
      continue;
    }
    const Shape places =
        ir::AxesBetween(std::ssize(all), std::ssize(all) + operand->numbers.size());
    given.push_back(Array(operand->numbers.shape(), places).AsType(operand->numbers.dtype()));
    std::ranges::copy(operand->AsSizes(), std::back_inserter(all));
  }
  Sizes moved;
  for (const int64_t place : ir::Evaluate(op, given)[0].ToVector<int64_t>())
    moved.push_back(all[place]);
  return Known::Of(moved, op.result().type());
}

std::optional<KnownValues::Known> KnownValues::Compute(const ir::Instruction& op,
                                                       const Operands& operands) {
  const ir::Type& type = op.result().type();
  const Sizes x = operands.front()->AsSizes(), y = operands.back()->AsSizes();
  if (op.op == Op::kConvert && (type.dtype == DType::kInt32 || type.dtype == DType::kInt64))
    return Known::Of(x, type);
  if (op.op == Op::kReduceProd && type.size() == 1) return Known::Of({x.product()}, type);
  Sizes results;
  for (size_t i = 0; std::cmp_less(i, type.size()); ++i) {
    const std::optional<Size> result = Arithmetic(op.op, x[i % x.size()], y[i % y.size()]);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return Known::Of(results, type);
}

}  // namespace kerf::onnx
