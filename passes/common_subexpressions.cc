#include "passes/common_subexpressions.h"

#include <string>
#include <unordered_map>
#include <vector>

#include "ir/rewriter.h"

namespace kerf::passes {
namespace {

using ir::Value;

class Fingerprint {
 public:
  Fingerprint(const ir::Instruction& instruction, const std::vector<int>& operands) {
    Add(instruction.op);
    Add(operands);
    for (const Value result : instruction.results) {
      Add(result.dtype());
      Add(result.shape());
      if (!result.type().layout.row_major() || result.type().is_symbolic())
        Add(ToString(result.type()));
    }
    ir::ForEachField(instruction.attributes, [&](const char*, const auto& field) { Add(field); });
    if (const auto* literal = std::get_if<ir::Literal>(&instruction.attributes)) {
      const Array& value = literal->value;
      bytes_.append(reinterpret_cast<const char*>(value.bytes()), value.byte_size());
    }
  }

  std::string bytes() && { return std::move(bytes_); }

 private:
  void Add(const ir::Dim& dim) { dim.constant() ? Add(dim.most()) : Add(ToString(dim)); }

  template <typename T>
  void Add(const T& field) {
    if constexpr (std::is_scalar_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&field), sizeof field);
    } else {
      Add(static_cast<uint32_t>(field.size()));
      for (const auto& element : field) Add(element);
    }
  }

  std::string bytes_;
};

}  // namespace

std::string FingerprintOf(const ir::Instruction& instruction, const std::vector<int>& operands) {
  return Fingerprint(instruction, operands).bytes();
}

std::unique_ptr<ir::Function> MergeCommonSubexpressions(const ir::Function& function) {
  std::unordered_map<std::string, std::vector<Value>> seen;
  return ir::Rewrite(function, [&](const ir::Instruction& instruction,
                                   const std::vector<Value>& operands, ir::Function& target) {
    if (!instruction.regions.empty() || instruction.op == ir::Op::kHostCall)
      return std::vector<Value>();
    std::vector<int> ids;
    for (const Value operand : operands) ids.push_back(operand.id());
    std::vector<Value>& results = seen[FingerprintOf(instruction, ids)];
    if (results.empty()) results = ir::Clone(instruction, target, operands);
    return results;
  });
}

}  // namespace kerf::passes
