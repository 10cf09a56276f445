#include "onnx/writer/translator.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/symbols.h"

namespace kerf::onnx {
namespace {

using ir::Dims, ir::Op, ir::Value;

// So an int8 kernel stays int8, and a low-rank update stays two factors.
bool IsWorthEvaluating(const ir::Instruction& op) {
  constexpr int64_t kAnyMayHave = 256;
  if (op.op == Op::kConstant) return true;
  if (op.operands.empty() || op.results.size() != 1 || !op.regions.empty() || HasSymbols(op) ||
      op.op == Op::kBroadcast || op.op == Op::kRandomUniform || op.op == Op::kHostCall)
    return false;
  int64_t bytes = kAnyMayHave;
  for (const Value x : op.operands) bytes += x.type().bytes();
  return op.result().type().bytes() <= bytes;
}

Array Transposed(const Array& numbers, const Dims& order) {
  if (std::ranges::is_sorted(order)) return numbers;
  ir::Function function;
  return ir::Evaluate(
      *ir::Transpose(function.AddInput({numbers.dtype(), numbers.shape()}), order).producer(),
      {numbers})[0];
}

Helds Write(Translator& to, const ir::Instruction& op) {
  for (const std::span rules : {QuantizationRules(), NormalizationRules(), ProductRules(),
                                RecurrentRules(), ControlFlowRules(), MovementRules()}) {
    for (const Rule& rule : rules) {
      if (Helds results = rule.op == op.op ? rule.write(to, op) : Helds(); !results.empty())
        return results;
    }
  }
  if (Helds results = WritePointwise(to, op); !results.empty()) return results;
  throw Error(
      fmt::format("ONNX has no operator for the {} in {:?}. Cut the model before that layer.",
                  ir::Name(op.op), op.scope));
}

}  // namespace

Translator::Translator(GraphBuilder& graph, const ir::Function& function,
                       std::vector<Argument> arguments, Translator* outer)
    : graph(graph), function_(function), outer_(outer), entries_(function.value_count()) {
  for (size_t i = 0; Argument& argument : arguments) {
    Entry& entry = entries_[function.parameters().at(i++).value.id()];
    entry.outer = argument.outer;
    entry.is_known = entry.outer ? outer->IsKnown(entry.outer) : argument.weight.has_value();
    entry.numbers = std::move(argument.weight);
    (entry.is_known ? entry.origin : entry.held.name) =
        entry.outer ? outer->OriginOf(entry.outer) : argument.name;
  }
  for (const ir::Instruction& op : function.instructions()) {
    if (!IsWorthEvaluating(op) ||
        !std::ranges::all_of(op.operands, std::bind_front(&Translator::IsKnown, this)))
      continue;
    Entry& entry = entries_[op.result().id()];
    entry.is_known = true;
    for (const Value x : op.operands) {
      if (entry.origin.empty() || (!graph.Trains(entry.origin) && graph.Trains(OriginOf(x))))
        entry.origin = OriginOf(x);
    }
  }
}

Names Translator::Run() {
  for (const ir::Instruction& op : function_.instructions()) {
    if (IsKnown(op.result())) continue;
    graph.set_scope(op.scope);
    for (size_t i = 0; const Held& held : Write(*this, op))
      entries_[op.results.at(i++).id()].held = held;
  }
  Names results;
  for (const Value y : function_.results()) results.push_back(Plain(y));
  return results;
}

Array Translator::NumbersOf(Value x) {
  Entry& entry = entries_[x.id()];
  if (entry.outer) return outer_->NumbersOf(entry.outer);
  if (!entry.numbers) {
    std::vector<Array> operands;
    for (const Value operand : x.producer()->operands) operands.push_back(NumbersOf(operand));
    entry.numbers = ir::Evaluate(*x.producer(), operands)[0];
  }
  return *entry.numbers;
}

Held Translator::Find(Value x) {
  const Entry& entry = entries_[x.id()];
  if (entry.outer) return outer_->Find(entry.outer);
  Held held = entry.is_known ? Held{Plain(x)} : entry.held;
  if (held.name.empty())
    throw Error(
        fmt::format("ONNX's operator for the {} in {:?} lacks a result that the model uses.",
                    ir::Name(x.producer()->op), x.producer()->scope));
  if (held.order.empty()) held.order = ir::AxesBesides(x.rank());
  return held;
}

Name Translator::In(Value x, const Dims& order, const std::optional<ir::Sizes>& sizes) {
  Entry& entry = entries_[x.id()];
  if (entry.outer) return outer_->In(entry.outer, order, sizes);
  const ir::Sizes wanted = sizes.value_or(ir::Pick(x.sizes(), order));
  Name& form = entry.forms[{order, ToString(wanted)}];
  return form.empty() ? form = Arrange(x, order, wanted) : form;
}

Name Translator::Arrange(Value x, const Dims& order, const ir::Sizes& sizes) {
  if (IsKnown(x) && ElementCount(ir::ToShape(sizes)) != kNone)
    return graph.Constant(Transposed(NumbersOf(x), order).Reshape(ir::ToShape(sizes)), OriginOf(x));
  const Held held = Find(x);
  const Name moved =
      held.order == order
          ? held.name
          : graph.Add("Transpose", {held.name},
                      {{"perm", ir::Pick(ir::InversePermutation(held.order), order)}});
  return sizes == ir::Pick(x.sizes(), order) ? moved : graph.Reshape(moved, sizes);
}

Name Translator::Compact(Value x, const Dims& order) {
  if (x.rank() == 0) return Plain(x);
  const ir::Instruction* broadcast = x.ProducedBy(Op::kBroadcast);
  if (broadcast == nullptr) return In(x, order);
  const Value operand = broadcast->operands[0];
  Dims own, added;
  ir::Sizes sizes;
  for (const int64_t axis : order) {
    const int64_t from = std::ranges::find(broadcast->axes(), axis) - broadcast->axes().begin();
    if (from < operand.rank()) own.push_back(from);
    if (own.empty()) continue;
    if (from == operand.rank()) added.push_back(std::ssize(sizes));
    sizes.push_back(from < operand.rank() ? operand.size(from) : 1);
  }
  if (added.empty() || IsKnown(operand)) return In(operand, own, sizes);
  return graph.Add("Unsqueeze", {In(operand, own), graph.List(added)});
}

Dims Translator::OrderFor(const std::vector<Value>& values, int64_t rank) {
  for (const Value x : values) {
    if (x.rank() == rank && !IsKnown(x) && !std::ranges::is_sorted(Find(x).order))
      return Find(x).order;
  }
  return ir::AxesBesides(rank);
}

std::optional<Spread> KnownSpread(const Translator& to, Value x) {
  const ir::Instruction* broadcast = x.ProducedBy(Op::kBroadcast);
  Spread spread = {broadcast != nullptr ? broadcast->operands[0] : x, {}};
  if (!to.IsKnown(spread.value)) return std::nullopt;
  for (int64_t axis = 0; axis < spread.value.rank(); ++axis) {
    if (spread.value.size(axis) != 1)
      spread.axes.push_back(broadcast != nullptr ? broadcast->axes()[axis] : axis);
  }
  return spread;
}

}  // namespace kerf::onnx
