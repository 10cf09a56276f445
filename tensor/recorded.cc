#include "tensor/recorded.h"

#include "tensor/lazy.h"
#include "tensor/trace.h"

namespace kerf::tensor {

Tensor Recorded(const OpCall& call, absl::FunctionRef<Tensor()> formula) {
  return RecordedAll(call, [&]() -> Tensors { return formula(); }).leaf();
}

Tensors RecordedAll(const OpCall& call, absl::FunctionRef<Tensors()> formula) {
  const Placeholder* symbolic = nullptr;
  call.operands.ForEach([&](const Tensor& x) {
    if (symbolic == nullptr) symbolic = PlaceholderOf(x);
  });
  return symbolic != nullptr && !Tracing() ? symbolic->Record(call) : InTrace(formula);
}

}  // namespace kerf::tensor
