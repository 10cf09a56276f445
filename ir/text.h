// The IR's text form, which parses back to the same program. docs/ir.md has the grammar.
//
//   func (%x: f32[1,4], var %kernel: f32[4,2]) {
//     %0 = dot %x, %kernel {lhs_contract=[1], rhs_contract=[0]} : f32[1,2] @"dense"
//     %1 = relu %0 : f32[1,2] @"dense"
//     return %1
//   }
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>

#include "ir/function.h"

namespace kerf::ir {

struct PrintOptions {
  // Without names and scopes, functions that compute the same have the same text.
  bool names = true;
};

std::string Print(const Function& function, PrintOptions options = {});

// Verifies what it has read. An error in the text comes with its line, its column and a caret.
absl::StatusOr<std::unique_ptr<Function>> Parse(std::string_view text);

}  // namespace kerf::ir
