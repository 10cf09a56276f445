// How an op is written once, as what it adds to a trace, and yet takes tensors of every kind.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "kerf/tensor/ops.h"

namespace kerf::tensor {

// An op's call as data, in the names of keras.ops.
struct OpCall {
  using Setting = std::variant<std::monostate, bool, int64_t, std::optional<int64_t>, double,
                               std::string, DType, Ints, Shape, PadWidths, std::vector<Index>>;
  using Settings = std::vector<std::pair<std::string_view, Setting>>;

  std::string_view name;
  Tensors operands;
  Settings settings{};
};

// In a trace this is `formula`. Elsewhere a symbolic operand records the call, or else the formula
// is traced by itself, to run lazily.
Tensor Recorded(const OpCall& call, absl::FunctionRef<Tensor()> formula);
Tensors RecordedAll(const OpCall& call, absl::FunctionRef<Tensors()> formula);

// The same function, for a trace in which each op's name scope ends with the line that called it.
// Finding those takes some microseconds for each op.
TensorFunction WithSourceLines(TensorFunction function);

}  // namespace kerf::tensor
