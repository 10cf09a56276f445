#include "passes/differentiate.h"

#include <algorithm>
#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "passes/gradients.h"

namespace kerf::passes {
namespace {

using ir::Function;
using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// Which values change when `xs` do. No gradient is built for the rest, such as frozen weights.
std::vector<bool> Varying(const Function& function, const Values& xs) {
  std::vector<bool> varies(function.value_count());
  for (const Value x : xs) varies[x.id()] = true;
  for (const Instruction& instruction : function.instructions()) {
    if (instruction.op == Op::kStopGradient ||
        std::ranges::none_of(instruction.operands, [&](Value x) { return varies[x.id()]; })) {
      continue;
    }
    for (const Value result : instruction.results) varies[result.id()] = IsFloat(result.dtype());
  }
  return varies;
}

// A gradient for each operand; none for those that stand for the outputs.
Values CustomGradients(const Instruction& custom, Values arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i]) arguments[i] = ir::ZerosLike(custom.results[i]);
  }
  arguments.insert(arguments.end(), custom.operands.begin(), custom.operands.end());
  Values gradients = ir::Inline(*custom.body, custom.result().function(), arguments);
  gradients.insert(gradients.begin(), custom.results.size(), Value());
  return gradients;
}

Values Backpropagate(Value y, const Values& xs) {
  Function& function = y.function();
  const std::vector<bool> varies = Varying(function, xs);
  Values gradients(function.value_count());
  const int end = y.producer() != nullptr ? y.producer()->position + 1 : 0;
  gradients[y.id()] = ir::ScalarLike(y, 1);

  for (int position = end - 1; position >= 0; --position) {
    const Instruction& instruction = function.instructions()[position];
    Values dys;
    for (const Value result : instruction.results) dys.push_back(gradients[result.id()]);
    if (std::ranges::count(dys, Value()) == std::ssize(dys)) continue;

    function.set_scope(instruction.scope);
    const bool is_custom = instruction.op == Op::kCustomGradient;
    const Values custom = is_custom ? CustomGradients(instruction, dys) : Values();
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const Value operand = instruction.operands[i];
      if (!varies[operand.id()]) continue;
      const Value share = is_custom ? custom[i] : OperandGradient(instruction, dys, i);
      Value& total = gradients[operand.id()];
      if (share) total = total ? total + share : share;
    }
  }

  Values wanted;
  for (const Value x : xs) {
    wanted.push_back(gradients[x.id()] ? gradients[x.id()] : ir::ZerosLike(x));
  }
  return wanted;
}

}  // namespace

std::unique_ptr<Function> Differentiate(const Function& function) {
  // The markers outlast the first sweep, since a later gradient may cross them again.
  const auto expanded = ir::Rewrite(function, [](const Instruction& old, const Values& in, auto&) {
    return old.op == Op::kGradient ? Backpropagate(in[0], {in.begin() + 1, in.end()}) : Values();
  });
  return ir::Rewrite(*expanded, [](const Instruction& old, const Values& in, auto&) {
    const bool marker = old.op == Op::kStopGradient || old.op == Op::kCustomGradient;
    return marker ? Values(in.begin(), in.begin() + std::ssize(old.results)) : Values();
  });
}

}  // namespace kerf::passes
