#include "tests/runtime/facts.h"

#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "ir/control_flow.h"
#include "ir/interpreter.h"

namespace kerf::runtime {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

bool RoundsNothing(Op op) {
  return !IsComposite(op) && !IsTranscendental(op) && op != Op::kAtan2 && op != Op::kDiv &&
         op != Op::kAvgPool && op != Op::kAvgPoolGrad && op != Op::kReduceProd &&
         op != Op::kCumprod && op != Op::kScatterMul && op != Op::kRfft && op != Op::kIrfft &&
         !IsControlFlow(op);
}

bool HasKink(Op op) {
  return op == Op::kAbs || op == Op::kRelu || op == Op::kRelu6 || op == Op::kMax ||
         op == Op::kMin || op == Op::kReduceMax || op == Op::kReduceMin || op == Op::kMaxPool ||
         op == Op::kScatterMax || op == Op::kScatterMin;
}

template <typename Predicate>
bool All(const Array& array, Predicate holds) {
  return std::ranges::all_of(array.ToVector<double>(), holds);
}

}  // namespace

void Facts::Give(Value parameter, const Array& argument) {
  facts_.resize(function_.value_count());
  facts_[parameter.id()] = {.array = argument, .smooth = !IsNarrowFloat(parameter.dtype())};
}

Fact& Facts::About(Value value) {
  facts_.resize(function_.value_count());
  for (; evaluated_ < function_.instructions().size(); ++evaluated_) {
    const Instruction& instruction = function_.instructions()[evaluated_];
    std::vector<Array> operands;
    bool exact = true;
    bool smooth = instruction.op != Op::kHostCall && instruction.op != Op::kBitcast &&
                  !IsNarrowFloat(instruction.result().dtype());
    for (const Value operand : instruction.operands) {
      operands.push_back(facts_[operand.id()].array);
      exact &= facts_[operand.id()].exact;
      smooth &= facts_[operand.id()].smooth;
    }
    smooth &= exact || !HasKink(instruction.op);
    const std::vector<Array> results = Evaluate(instruction, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      const bool on_grid = exact && RoundsNothing(instruction.op) &&
                           All(results[i], [](double x) { return std::fmod(x, 0x1p-8) == 0; });
      facts_[instruction.results[i].id()] = {
          results[i], on_grid || (exact && !IsFloat(results[i].dtype())), smooth};
    }
  }
  return facts_[value.id()];
}

bool Facts::IsWithin(Value value, double largest) {
  return !IsFloat(value.dtype()) ||
         All(About(value).array, [&](double x) { return std::abs(x) <= largest; });
}

}  // namespace kerf::runtime
