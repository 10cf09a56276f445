// One call of a TensorFlow function or raw op while it is translated: its arguments by name, and
// the operations that have been emitted for it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "formats/keras/upgrade/serialized.h"

namespace kerf::formats {

class TensorFlowCall {
 public:
  // Such as "math.add", or "AddV2" for a raw op.
  static std::string FunctionOf(const Config& layer);

  // `parameters` names the positional arguments. One that ends in '*' takes as many as are left.
  TensorFlowCall(const Config& layer, std::string_view parameters,
                 const std::function<std::string()>& fresh_name, Config::List& layers);

  // Each of these uses the argument up, and throws Error if it is not of the kind asked for.
  // A tensor, a number or a constant array.
  Config Operand(std::string_view name);
  Config::List Operands(std::string_view name);
  // The operands that `parameters` names.
  Config::List PositionalOperands();
  // Anything but a tensor. It must be there unless there is a fallback.
  Config Constant(std::string_view name);
  Config Constant(std::string_view name, Config fallback);
  bool Flag(std::string_view name) { return Constant(name, false).As<bool>(); }
  // An argument as it is.
  Config Take(std::string_view name) { return arguments_.Take(name); }
  // An option that is translated only if it is absent or has this value.
  void Only(std::string_view name, const Config& neutral);

  // Each returns the first output.
  Config Emit(std::string_view operation, Config::List operands, Config options = nullptr);
  Config Apply(std::string_view operation, const Config& operand, Config options = nullptr);
  Config ApplyLayer(std::string_view class_name, const Config& input, Config options);

  // The layer that makes the tensor, or null if that comes later in the list.
  const Config* ProducerOf(const Config& tensor) const;

  // Throws Error if an argument has not been used.
  void CheckAllUsed() const;

 private:
  void ReadRawOp(const Config& options, Config::List inputs);

  std::string_view parameters_;
  const std::function<std::string()>& fresh_name_;
  Config::List& layers_;
  Config arguments_ = Config::Object();
};

// For an operation that takes what the function does.
void SameOperands(TensorFlowCall& call, std::string_view operation);

struct TensorFlowRule {
  // Functions by their last name. One with a capital is a raw op.
  std::string_view functions;
  // It is handed to `translate`, which may serve several.
  std::string_view operation;
  // As the raw op orders its inputs. A function's first is the same, and others come by keyword.
  std::string_view parameters = "x";
  void (*translate)(TensorFlowCall&, std::string_view operation) = SameOperands;
};

// Those for shapes, indexing and images.
std::span<const TensorFlowRule> MovementRules();

}  // namespace kerf::formats
