#include "tensor/recorded.h"

#include <absl/cleanup/cleanup.h>

#include <utility>

#include "kerf/tensor/name_scope.h"
#include "runtime/compile.h"
#include "tensor/lazy.h"
#include "tensor/trace.h"

namespace kerf::tensor {

namespace {

// The ops within an op have its line.
Tensors AtCallersLine(Trace& trace, absl::FunctionRef<Tensors()> formula) {
  const std::string line = runtime::CallersLine();
  std::optional<NameScope> scope;
  if (!line.empty()) scope.emplace(line);
  trace.notes_lines = false;
  const absl::Cleanup resume = [&] { trace.notes_lines = true; };
  return formula();
}

}  // namespace

TensorFunction WithSourceLines(TensorFunction function) {
  return [function = std::move(function)](const Tensors& inputs) {
    Trace::Current()->notes_lines = true;
    return function(inputs);
  };
}

Tensor Recorded(const OpCall& call, absl::FunctionRef<Tensor()> formula) {
  return RecordedAll(call, [&]() -> Tensors { return formula(); }).leaf();
}

Tensors RecordedAll(const OpCall& call, absl::FunctionRef<Tensors()> formula) {
  if (Trace* trace = Trace::Current())
    return trace->notes_lines ? AtCallersLine(*trace, formula) : formula();
  const Placeholder* symbolic = nullptr;
  call.operands.ForEach([&](const Tensor& x) {
    if (symbolic == nullptr) symbolic = PlaceholderOf(x);
  });
  return symbolic != nullptr ? symbolic->Record(call) : InTrace(formula);
}

}  // namespace kerf::tensor
