// The IR's text form, which parses back to the same program. docs/ir.md has the grammar.
//
//   func (%x: f32[1,4], var %kernel: f32[4,2]) {
//     %0 = dot %x, %kernel {lhs_contract=[1], rhs_contract=[0]} : f32[1,2] @"dense"
//     %1 = relu %0 : f32[1,2] @"dense"
//     return %1
//   }
#pragma once

#include <absl/status/statusor.h>

#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include "ir/function.h"

namespace kerf::ir {

struct PrintOptions {
  // Without names and scopes, functions that compute the same have the same text.
  bool names = true;
  // One of more elements is elided, and the text then does not parse.
  int64_t largest_constant = std::numeric_limits<int64_t>::max();
  // Leaves out all but the instructions that are within this layer, and the text does not parse.
  std::string only;
  std::vector<Array> variables;  // Their values, in order, if those are to be shown.
};

std::string Print(const Function& function, const PrintOptions& options = {});

// "tiles(rows=6, columns=16, block=1)"
std::string Print(const KernelPlan& plan);

// As between the quotes of the text form.
std::string Escape(std::string_view text);

// What a launch computes, in a few words: "conv+add+relu".
std::string Summary(const Instruction& launch);

// Whether the scope has those names in it: "model/block/dense" is within "block". All are within
// "".
bool IsWithin(std::string_view scope, std::string_view layer);
// The same for it, or for any instruction of its body.
bool IsWithin(const Instruction& instruction, std::string_view layer);

// Verifies what it has read. An error in the text comes with its line, its column and a caret.
// Either all the variables have values in the text or none has; those are added to `variables`.
absl::StatusOr<std::unique_ptr<Function>> Parse(std::string_view text,
                                                std::vector<Array>* variables = nullptr);

}  // namespace kerf::ir
