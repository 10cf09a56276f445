#include "ir/ops/definition.h"

#include <algorithm>
#include <array>
#include <string>

#include "ir/limits.h"

namespace kerf::ir {
namespace {

const std::array<OpDefinition, kOpCount>& Definitions() {
  static const auto table = [] {
    std::array<OpDefinition, kOpCount> by_op = {};
    for (const auto family : {ElementwiseOps(), MovementOps(), ReductionOps(), WindowOps(),
                              WinogradOps(), CompositeOps(), StructureOps()}) {
      for (const OpDefinition& definition : family) {
        by_op[static_cast<size_t>(definition.op)] = definition;
      }
    }
    return by_op;
  }();
  return table;
}

bool Lists(std::string_view words, std::string_view word) {
  return fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

void RequireModestAttributes(const Attributes& all) {
  const auto require = [](std::string_view name, int64_t number, int64_t most) {
    Require(number >= -most && number <= most, "{} holds {}, and the limit is {}", name, number,
            most);
  };
  ForEachAttribute(all, [&]<typename T>(std::string_view name, const T& value) {
    if constexpr (std::is_same_v<T, int64_t>) require(name, value, limits::kElements);
    if constexpr (std::is_same_v<T, Dims>) {
      const bool is_of_window =
          &value == &all.window || &value == &all.strides || &value == &all.dilations;
      for (const int64_t number : value) {
        require(name, number, is_of_window ? limits::kWindowSize : limits::kElements);
      }
    }
  });
}

}  // namespace

const OpDefinition& Definition(Op op) { return Definitions()[static_cast<size_t>(op)]; }

std::string_view Name(Op op) { return Definition(op).name; }

std::optional<Op> ParseOp(std::string_view name) {
  const auto* const found = std::ranges::find(Definitions(), name, &OpDefinition::name);
  return found == Definitions().end() ? std::nullopt : std::optional(found->op);
}

Types InferResultTypes(const Instruction& instruction, const Types& declared) {
  const OpDefinition& definition = Definition(instruction.op);
  Require(definition.arity == OpDefinition::kVariadic ||
              definition.arity == std::ssize(instruction.operands),
          "takes {} operands", definition.arity);
  ForEachAttribute(instruction.attributes, [&]<typename T>(std::string_view name, const T& value) {
    Require(value == T{} || name == "offsets" || Lists(definition.attributes, name),
            "has no attribute '{}'", name);
  });
  const bool takes_body = Lists(definition.attributes, "body");
  Require(takes_body == (instruction.body != nullptr), "{} body",
          takes_body ? "needs a" : "has no");
  RequireModestAttributes(instruction.attributes);
  for (const Type& type : declared) ElementCount(type.shape);  // It refuses impossible sizes.
  return definition.infer(instruction, declared);
}

const Type& OnlyDeclared(const Types& declared) {
  Require(declared.size() == 1, "has one result, whose type must be stated");
  return declared[0];
}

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

Shape Unify(const Shape& a, const Shape& b) {
  const auto agree = [](int64_t x, int64_t y) { return x == y || x == kNone || y == kNone; };
  if (!std::ranges::equal(a, b, agree)) {
    throw Error(fmt::format("the sizes {} and {} differ", ShapeToString(a), ShapeToString(b)));
  }
  Shape known = a;
  for (size_t axis = 0; axis < a.size(); ++axis) known[axis] = std::max(a[axis], b[axis]);
  return known;
}

int64_t PositionOf(const Dims& index, const Shape& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + index[axis];
  return position;
}

}  // namespace kerf::ir
