#include "ir/ops/definition.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/element.h"
#include "base/limits.h"

namespace kerf::ir {
namespace {

const Definitions& ByOp() {
  static const auto* const table = [] {
    auto* const by_op = new Definitions;
    for (const auto family : {ElementwiseOps, MovementOps, IndexingOps, SequenceOps, StringOps,
                              FourierOps, ReductionOps, WindowOps, WinogradOps, CompositeOps,
                              AttentionOps, SizeOps, StructureOps, ControlFlowOps}) {
      for (OpDefinition& definition : family()) {
        const auto number = static_cast<size_t>(definition.op);
        by_op->resize(std::max(by_op->size(), number + 1));
        (*by_op)[number] = std::move(definition);
      }
    }
    return by_op;
  }();
  return *table;
}

void RequireCount(Count wanted, size_t given, std::string_view things) {
  Require(std::cmp_greater_equal(given, wanted.least), "takes {}{} {}",
          wanted.least == wanted.most ? "" : "at least ", wanted.least, things);
  Require(std::cmp_less_equal(given, wanted.most), "takes {}{} {}",
          wanted.least == wanted.most ? "" : "at most ", wanted.most, things);
}

// So that no arithmetic on them need fear an overflow.
void RequireModestAttributes(const Attributes& attributes) {
  ForEachField(attributes, [&]<typename T>(std::string_view name, const T& field) {
    const auto require = [&](int64_t number) { RequireWithin(name, {number}, limits::kElements); };
    if constexpr (std::is_same_v<T, int64_t>) require(field);
    if constexpr (std::is_same_v<T, Dim>) require(field.constant().value_or(0));
    if constexpr (std::is_same_v<T, Dims>) std::ranges::for_each(field, require);
    if constexpr (std::is_same_v<T, Extents>) std::ranges::for_each(BoundsOf(field), require);
  });
}

// Strings can be moved, chosen and handed on, and the ops of strings.cc read and make them.
void RequireNumbers(const Instruction& op, const Types& declared) {
  const bool computes = Has(op.op, kArithmetic) || op.op == Op::kConvert || op.op == Op::kBitcast ||
                        op.op == Op::kIota;
  if (!computes) return;
  const bool has_strings = std::ranges::count(op.operands, DType::kString, &Value::dtype) > 0 ||
                           std::ranges::count(declared, DType::kString, &Type::dtype) > 0;
  Require(!has_strings,
          "is not defined on strings, which only a layer such as StringLookup turns into numbers");
}

}  // namespace

const OpDefinition& Definition(Op op) { return ByOp()[static_cast<size_t>(op)]; }

bool Has(Op op, Trait trait) { return (Definition(op).traits & trait) != 0; }

std::string_view Name(Op op) { return Definition(op).name; }

std::optional<Op> ParseOp(std::string_view name) {
  const auto found = std::ranges::find(ByOp(), name, &OpDefinition::name);
  return found == ByOp().end() ? std::nullopt : std::optional(found->op);
}

std::vector<Op> AllOps() {
  std::vector<Op> ops;
  for (const OpDefinition& definition : ByOp()) ops.push_back(definition.op);
  return ops;
}

Types InferResultTypes(const Instruction& instruction, const Types& declared) {
  const OpDefinition& definition = Definition(instruction.op);
  RequireCount(definition.operands, instruction.operands.size(), "operands");
  RequireCount(definition.regions, instruction.regions.size(), "regions");
  Require(instruction.attributes.index() == definition.attributes.index(),
          "was given another op's attributes");
  RequireModestAttributes(instruction.attributes);
  RequireNumbers(instruction, declared);
  for (const Type& type : declared) type.size();  // It refuses impossible sizes.
  return definition.infer(instruction, declared);
}

const Type& OnlyDeclared(const Types& declared) {
  Require(declared.size() == 1, "has one result, whose type must be stated");
  return declared[0];
}

void RequireWithin(std::string_view name, const Dims& numbers, int64_t most) {
  for (const int64_t number : numbers) {
    Require(number >= -most && number <= most, "{} holds {}, and the limit is {}", name, number,
            most);
  }
}

bool MayBeOffset(const Dim& number) { return !number.is_unknown() && MayBeAtMost(0, number); }

void RequireAxes(const Dims& axes, int64_t rank) {
  for (const int64_t axis : axes) {
    Require(axis >= 0 && axis < rank, "axis {} is out of range for rank {}", axis, rank);
    Require(std::ranges::count(axes, axis) == 1, "axis {} is repeated", axis);
  }
}

void RequireAscendingAxes(const Dims& axes, int64_t rank) {
  RequireAxes(axes, rank);
  Require(std::ranges::is_sorted(axes), "the axes must ascend");
}

void RequireSameDType(const Type& a, const Type& b) {
  Require(a.dtype == b.dtype, "the types {} and {} differ", DTypeName(a.dtype), DTypeName(b.dtype));
}

void RequireFloat(const Type& type) {
  Require(IsFloat(type.dtype), "needs floats, not {}", DTypeName(type.dtype));
}

DType ProductType(const Instruction& product, const Types& declared) {
  const DType result = OnlyDeclared(declared).dtype;
  for (const Value x : product.operands) {
    Require(x.dtype() != DType::kBool, "is not defined on bool");
    Require(IsFloat(x.dtype()) ? x.dtype() == result || (IsFloat(result) && InfoOf(x.dtype()).bits <
                                                                                InfoOf(result).bits)
                               : IsInteger(result) && InfoOf(x.dtype()).bits <= InfoOf(result).bits,
            "cannot sum products of {} as {}", DTypeName(x.dtype()), DTypeName(result));
  }
  return result;
}

void RequireTypes(const Types& got, const Types& want, std::string_view what) {
  Require(got.size() == want.size(), "expected {} {}s, but got {}", want.size(), what, got.size());
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == want[i]) continue;
    RequireSameDType(got[i], want[i]);
    Unify(got[i].sizes(), want[i].sizes());
    Require(got[i].layout == want[i].layout, "{} {} has another layout", what, i);
  }
}

Sizes Unify(const Sizes& a, const Sizes& b) {
  if (!std::ranges::equal(a, b, MayBeEqual)) {
    throw Error(fmt::format("the sizes {} and {} differ", ToString(a), ToString(b)));
  }
  Sizes known = a;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis].is_unknown() || b[axis].constant()) known[axis] = b[axis];
  }
  return known;
}

Types ParameterTypes(const Function& region) {
  Types types;
  for (const Parameter& parameter : region.parameters()) types.push_back(parameter.value.type());
  return types;
}

IndexMap SameIndex(const Instruction& instruction, const Dims& coupled) {
  IndexMap map;
  for (int64_t axis = 0; axis < instruction.result().rank(); ++axis) {
    std::optional<Accesses>& accesses = map.axes.emplace_back();
    if (Contains(coupled, axis)) continue;
    accesses.emplace();
    for (const Value x : instruction.operands) {
      accesses->push_back(x.rank() > 0 ? std::optional(Access{axis}) : std::nullopt);
    }
  }
  return map;
}

IndexMap MapReduced(const Instruction& instruction, size_t /*result*/) {
  IndexMap map;
  for (const int64_t axis : AxesBesides(instruction.operands[0].rank(), instruction.axes())) {
    map.axes.emplace_back(Accesses{Access{axis}});
  }
  return map;
}

template <typename T>
std::vector<T> Widened(const Array& array) {
  return WithElementType(array.dtype(), [&]<typename Element>(Element) {
    std::vector<T> wide(array.size());
    std::ranges::transform(array.values<Element>(), wide.begin(), ConvertElement<T, Element>);
    return wide;
  });
}
template std::vector<double> Widened(const Array&);
template std::vector<WideInteger> Widened(const Array&);

template <typename T>
Array Narrowed(const std::vector<T>& values, const Type& type) {
  Array array = Array::Uninitialized(type.shape, type.dtype);
  WithElementType(type.dtype, [&]<typename Element>(Element) {
    std::ranges::transform(values, array.data<Element>(), ConvertElement<Element, T>);
  });
  return array;
}
template Array Narrowed(const std::vector<double>&, const Type&);
template Array Narrowed(const std::vector<WideInteger>&, const Type&);

int64_t PositionOf(const Dims& index, const Shape& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + index[axis];
  return position;
}

}  // namespace kerf::ir
