// Building one function from another, which is how every pass works.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// Who reads each value of a function.
class Uses {
 public:
  explicit Uses(const Function& function);

  // In program order, each instruction once.
  const std::vector<const Instruction*>& of(Value value) const { return users_[value.id()]; }
  // Whether the function returns it, or updates a variable with it.
  bool escapes(Value value) const { return escapes_[value.id()]; }
  bool any(Value value) const { return escapes(value) || !of(value).empty(); }
  // The one instruction that needs the value, or null.
  const Instruction* only(Value value) const {
    return !escapes(value) && of(value).size() == 1 ? of(value)[0] : nullptr;
  }

 private:
  std::vector<std::vector<const Instruction*>> users_;
  std::vector<bool> escapes_;
};

// Starts a function with the source's parameters, and maps the source's values to its own.
class Rewriter {
 public:
  explicit Rewriter(const Function& source) : Rewriter(source, source.parameters()) {}
  // With some of them only, and perhaps with other types.
  Rewriter(const Function& source, const std::vector<Parameter>& parameters,
           const std::function<Type(const Type&)>& retype = nullptr);

  Function& function() { return *target_; }

  Value operator[](Value old) const { return mapped_[old.id()]; }
  std::vector<Value> operator[](const std::vector<Value>& old) const;

  void Replace(Value old, Value replacement) { mapped_[old.id()] = replacement; }
  void Replace(const std::vector<Value>& old, const std::vector<Value>& replacements);
  void Replace(const Instruction& old, const std::vector<Value>& results) {
    Replace(old.results, results);
  }

  // Appends the instruction as it is, on the mapped operands.
  void Keep(const Instruction& instruction);

  // Maps the source's results and updates, and hands the new function over.
  std::unique_ptr<Function> Finish();
  // Hands it over with none. Values can still be mapped.
  std::unique_ptr<Function> Release() { return std::move(target_); }

 private:
  const Function& source_;
  std::unique_ptr<Function> target_ = std::make_unique<Function>();
  std::vector<Value> mapped_;
};

// Offers each instruction in turn to `rule(instruction, operands, function)`, with the operands
// mapped into the new function. The rule returns the new results, or nothing to keep it as it is.
template <typename Rule>
std::unique_ptr<Function> Rewrite(const Function& source, Rule rule) {
  Rewriter rewriter(source);
  for (const Instruction& instruction : source.instructions()) {
    rewriter.function().set_scope(instruction.scope);
    const std::vector<Value> results =
        rule(instruction, rewriter[instruction.operands], rewriter.function());
    if (results.empty()) {
      rewriter.Keep(instruction);
    } else {
      rewriter.Replace(instruction, results);
    }
  }
  return rewriter.Finish();
}

std::unique_ptr<Function> Copy(const Function& source);

// What a clone has in place of the original's.
struct Changes {
  std::optional<Attributes> attributes;
  std::optional<std::vector<Type>> types;  // Of the results.
  std::optional<Regions> regions;
  std::optional<Schedule> schedule;
};

// Appends the instruction, with its scope, to `function` on other operands.
std::vector<Value> Clone(const Instruction& instruction, Function& function,
                         std::vector<Value> operands, const Changes& changes = {});

// What `transform` makes of each of the instruction's regions.
template <typename Transform>
Regions MapRegions(const Instruction& instruction, Transform transform) {
  Regions regions;
  for (const auto& region : instruction.regions) regions.push_back(transform(*region));
  return regions;
}

// Appends a body's instructions to `function`, and returns its results.
std::vector<Value> Inline(const Function& body, Function& function,
                          const std::vector<Value>& arguments);

// Appends what a composite stands for to the operands' function, and returns the results.
std::vector<Value> Expand(const Instruction& composite, const std::vector<Value>& operands);

// The inverse of Inline: some instructions as a function of the values that they read.
struct Outlined {
  std::shared_ptr<const Function> body;
  std::vector<Value> operands;  // In the source, one for each parameter.
};
// `instructions` are in program order.
Outlined Outline(std::span<const Instruction* const> instructions,
                 const std::vector<Value>& results);
// Those that the results need, of the instructions of `function` from the position `first` on.
Outlined OutlineFrom(const Function& function, size_t first, const std::vector<Value>& results);

}  // namespace kerf::ir
