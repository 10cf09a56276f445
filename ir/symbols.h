// The symbols in a program's sizes. One is given by an input, as the whole size of some axis, or is
// computed by a `range`, which must run before all that mentions it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/function.h"
#include "kerf/base/error.h"

namespace kerf::ir {

// In its types, its attributes or its regions.
bool HasSymbols(const Instruction& op);

// Each once. A run keeps their numbers in a table: the given ones, then the computed ones.
struct Symbols {
  Sizes given, computed;

  Sizes all() const { return Join(given, computed); }
  // The first numbers of such a table, by name.
  Bindings Bind(const int64_t* table, size_t count) const;
};
Symbols SymbolsOf(const Function& function);

// Whether it is a `range`, or holds one.
bool ComputesSize(const Instruction& op);

// All that its shape rules assume, each once. It has a meaning at the sizes for which they hold.
std::vector<Condition> ConditionsOf(const Function& function);

// For a walk from the last instruction to the first, which finds those that are needed.
class SymbolUses {
 public:
  void Add(const Instruction& op);
  // Whether the op computes a symbol that one of those mentions.
  bool Need(const Instruction& op) const;

 private:
  std::set<std::string> names_;
};

// An op has no form that holds at every size, and the program must be traced for these symbols'
// numbers.
struct NumberNeeded : Error {
  NumberNeeded(const Instruction& op, const Dim& size);

  std::vector<std::string> symbols;
  std::string scope, op_name;
};
// Throws NumberNeeded unless the size is a constant.
int64_t NumberFor(const Instruction& op, const Dim& size);

}  // namespace kerf::ir
