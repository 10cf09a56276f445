// Sizes as LLVM values. A run keeps the numbers of its symbols in a table.
#pragma once

#include <map>
#include <string>

#include "codegen/control_flow.h"
#include "codegen/machine.h"
#include "ir/symbols.h"

namespace kerf::codegen {

// Where code goes, and what it is for.
struct Destination {
  const Machine& machine;
  llvm::Module& module;
  const ir::Symbols& symbols;
};

// Those of one function. Each is computed once, at its top.
class SizeValues {
 public:
  // The builder is at the top of a task, which finds the table at kSizesSlot.
  SizeValues(Builder& builder, const ir::Symbols& symbols);
  // Of an entry, in which a computed size is read where it is used, since it changes there.
  SizeValues(Builder& builder, const ir::Symbols& symbols, llvm::Value* table);

  llvm::Value* operator()(const ir::Dim& size) {
    return b_.CreateTrunc(AsInt64(size), IntType(b_));
  }
  llvm::Value* AsInt64(const ir::Dim& size);
  llvm::Value* AddressOf(const ir::Dim& symbol, Builder& builder) const;
  llvm::Value* table() const { return table_; }

  // How many tasks run: as many as the work is worth, but one at least and `most` at most.
  llvm::Value* TaskCount(const ir::Dim& worth, int64_t most);

 private:
  llvm::Value* Evaluate(const ir::Dim& size, Builder& builder);

  Builder& b_;
  Builder top_;
  const ir::Sizes all_;
  ir::Sizes changing_;
  llvm::Value* table_;
  std::map<std::string, llvm::Value*> known_;
};

}  // namespace kerf::codegen
