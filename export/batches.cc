// What decides how a library runs a batch of any size.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/wording.h"
#include "export/library.h"
#include "ir/cost.h"
#include "kerf/base/error.h"
#include "passes/differentiate.h"
#include "passes/samples.h"

namespace kerf::aot {
namespace {

[[noreturn]] void Refuse(const std::string& cause, const ExportedStep& step) {
  Shape shape = std::ranges::find(step.function->parameters(), false, &ir::Parameter::is_variable)
                    ->value.bounds();
  shape[0] = 8;
  throw Error(fmt::format(
      "{}, so the batch cannot be free. Fix its size, as with {}.", cause,
      ForInterface(fmt::format("--shape x0={}", fmt::join(shape, ",")),
                   fmt::format("shapes=[{}]", ShapeToString(shape)),
                   fmt::format(".inputs = TensorSpec{{{{{}}}}}", fmt::join(shape, ", ")))));
}

bool AreAlike(const ir::Instruction* x, const ir::Instruction* y) {
  if (x->op != y->op || ir::TypesOf(x->results) != ir::TypesOf(y->results)) return false;
  if (x->op != ir::Op::kConstant) return true;
  const Array& value = x->as<ir::Literal>().value;
  return std::equal(value.bytes(), value.bytes() + value.byte_size(),
                    y->as<ir::Literal>().value.bytes());
}

}  // namespace

void CheckSamplesAreIndependent(const std::function<ExportedStep(int64_t batch)>& trace) {
  const ExportedStep step = trace(5), other = trace(7);  // Primes, which no reshape can hide.
  std::vector<std::unique_ptr<ir::Function>> functions;
  std::vector<std::vector<const ir::Instruction*>> shared;
  for (const ExportedStep* traced : {&step, &other}) {
    const ir::Function& function =
        *functions.emplace_back(passes::Differentiate(*traced->function));
    for (const ir::Value result : function.results()) {
      if (result.rank() > 0 && result.shape()[0] == traced->batch && !result.type().is_symbolic())
        continue;
      Refuse(fmt::format("The output of \"{}\" has no row of a fixed size for each sample",
                         result.producer() ? result.producer()->scope : "the model"),
             step);
    }
    if (const ir::Instruction* op =
            passes::FindWhereSamplesMeet(function, traced->batch, shared.emplace_back())) {
      Refuse(fmt::format("Samples may affect one another in the {} of \"{}\"", Name(op->op),
                         op->scope),
             step);
    }
  }
  for (const ir::Update& update : step.function->updates()) {
    if (update.variable.type() == ir::Type{DType::kInt64, {2}}) continue;  // A random state.
    const ir::Parameter& variable =
        step.function->parameters()[step.function->PositionOf(update.variable)];
    Refuse(fmt::format("\"{}\" is assigned once for a whole batch", variable.name), step);
  }
  const auto first = std::ranges::mismatch(shared[0], shared[1], AreAlike).in1;
  if (first != shared[0].end()) {
    Refuse(fmt::format("\"{}\" computes with the size of the batch", (*first)->scope), step);
  }
}

// A small model is all overhead, and one that uses each weight a few times waits for memory.
bool GainsFromBatching(const ExportedStep& one_sample) {
  constexpr int64_t kSmallModel = 50'000'000, kFewUses = 8;
  int64_t weights = 0;
  for (const auto& variable : one_sample.variables) weights += variable->contents().size();
  const int64_t multiplications = ir::Multiplications(*one_sample.function);
  return multiplications > 0 && multiplications < std::max(kSmallModel, kFewUses * weights);
}

}  // namespace kerf::aot
