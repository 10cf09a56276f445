#include "runtime/reference.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "codegen/abi.h"
#include "ir/interpreter.h"
#include "ir/specialize.h"

namespace kerf::runtime {
namespace {

class ReferenceRunner : public Runner {
 public:
  ReferenceRunner(std::shared_ptr<const ir::Function> function,
                  std::vector<std::shared_ptr<Storage>> variables)
      : Runner(SymbolsOf(*function)),
        function_(std::move(function)),
        symbols_(SymbolsOf(*function_)),
        variables_(std::move(variables)) {}

  absl::Status RunAtSizes(std::span<const void* const> inputs, std::span<void* const> outputs,
                          bool /*sizes_have_changed*/) override {
    const ir::Bindings given = symbols_.Bind(sizes_.data(), symbols_.given.size());
    std::vector<Array> arguments;
    std::vector<Storage*> storage(function_->value_count());
    auto input = inputs.begin();
    auto variable = variables_.begin();
    for (const auto& [value, name, is_variable] : function_->parameters()) {
      if (is_variable) storage[value.id()] = (variable++)->get();
      arguments.push_back(is_variable ? storage[value.id()]->contents()
                                      : Array::Borrow(Specialize(value.type(), given).shape,
                                                      value.dtype(), const_cast<void*>(*input++)));
    }
    ir::Outcome outcome;
    try {
      outcome = ir::Interpret(*function_, arguments);
    } catch (const ir::BoundExceeded& error) {
      Note(error.size);
      return absl::UnknownError(error.what());
    } catch (const std::exception& error) {
      return absl::UnknownError(error.what());
    }
    Note(outcome.sizes);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Array& result = outcome.results[i];
      std::copy_n(result.bytes(), result.byte_size(), static_cast<std::byte*>(outputs[i]));
    }
    // One variable's new value may be another's old one.
    for (Array& update : outcome.updates) update = update.Clone();
    for (size_t i = 0; i < outcome.updates.size(); ++i) {
      const Array& update = outcome.updates[i];
      std::copy_n(update.bytes(), update.byte_size(),
                  storage[function_->updates()[i].variable.id()]->Write());
    }
    return absl::OkStatus();
  }

 private:
  void Note(const ir::Bindings& numbers) {
    for (size_t i = 0; const ir::Dim& symbol : symbols_.all()) {
      if (const auto found = numbers.find(symbol.symbol().value_or("")); found != numbers.end())
        sizes_[i] = found->second;
      ++i;
    }
  }

  std::shared_ptr<const ir::Function> function_;
  ir::Symbols symbols_;
  std::vector<std::shared_ptr<Storage>> variables_;
};

class Reference : public Executable {
 public:
  explicit Reference(std::shared_ptr<const ir::Function> function)
      : Executable(SignatureOf(*function)), function_(std::move(function)) {}

 private:
  std::unique_ptr<Runner> NewRunner(
      std::vector<std::shared_ptr<Storage>> variables) const override {
    return std::make_unique<ReferenceRunner>(function_, std::move(variables));
  }

  std::shared_ptr<const ir::Function> function_;
};

}  // namespace

std::shared_ptr<const Executable> ReferenceExecutable(
    std::shared_ptr<const ir::Function> function) {
  return std::make_shared<Reference>(std::move(function));
}

ExternalKernel InterpretedKernel(std::shared_ptr<const ir::Instruction> launch,
                                 ir::Symbols symbols) {
  ExternalCall call = [launch = std::move(launch),
                       symbols = std::move(symbols)](void* const* arguments) {
    const ir::Bindings sizes =
        HasSymbols(*launch)
            ? symbols.Bind(static_cast<const int64_t*>(arguments[codegen::kSizesSlot]),
                           symbols.all().size())
            : ir::Bindings();
    std::vector<Array> operands;
    operands.reserve(launch->operands.size());
    for (const ir::Value operand : launch->operands) {
      operands.push_back(
          Array::Borrow(Specialize(operand.type(), sizes).shape, operand.dtype(), *arguments++));
    }
    for (const Array& result : ir::Evaluate(*launch, operands, sizes)) {
      std::copy_n(result.bytes(), result.byte_size(), static_cast<std::byte*>(*arguments++));
    }
  };
  return [call = std::move(call)] { return call; };
}

}  // namespace kerf::runtime
