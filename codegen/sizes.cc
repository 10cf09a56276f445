#include "codegen/sizes.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/abi.h"

namespace kerf::codegen {
namespace {

llvm::Value* TableOfTask(Builder& b, const ir::Symbols& symbols) {
  if (symbols.all().empty()) return nullptr;
  return PointerAt(b, b.GetInsertBlock()->getParent()->getArg(0), kSizesSlot);
}

}  // namespace

SizeValues::SizeValues(Builder& builder, const ir::Symbols& symbols)
    : SizeValues(builder, symbols, TableOfTask(builder, symbols)) {
  changing_.clear();
}

SizeValues::SizeValues(Builder& builder, const ir::Symbols& symbols, llvm::Value* table)
    : b_(builder),
      top_(builder.getContext()),
      all_(symbols.all()),
      changing_(symbols.computed),
      table_(table) {
  if (all_.empty()) return;
  auto* const rest =
      llvm::BasicBlock::Create(b_.getContext(), "", b_.GetInsertBlock()->getParent());
  top_.SetInsertPoint(b_.CreateBr(rest));
  b_.SetInsertPoint(rest);
}

llvm::Value* SizeValues::AsInt64(const ir::Dim& size) {
  if (const auto number = size.constant()) return b_.getInt64(*number);
  const std::vector<std::string> names = size.symbols();
  const auto is_mentioned = [&](const ir::Dim& x) {
    return std::ranges::count(names, x.symbol()) > 0;
  };
  if (std::ranges::any_of(changing_, is_mentioned)) return Evaluate(size, b_);
  llvm::Value*& known = known_[ToString(size)];
  if (known == nullptr) known = Evaluate(size, top_);
  return known;
}

llvm::Value* SizeValues::AddressOf(const ir::Dim& symbol, Builder& b) const {
  const auto place = std::ranges::find(all_, symbol);
  if (place == all_.end()) throw Error(fmt::format("Nothing gives the size {}.", ToString(symbol)));
  return b.CreateConstGEP1_64(b.getInt64Ty(), table_, place - all_.begin());
}

llvm::Value* SizeValues::TaskCount(const ir::Dim& worth, int64_t most) {
  return Min(b_, Max(b_, (*this)(worth), Int(b_, 1)), Int(b_, most));
}

// A dividend is kept with no negative term.
llvm::Value* SizeValues::Evaluate(const ir::Dim& size, Builder& b) {
  if (size.symbol()) return b.CreateLoad(b.getInt64Ty(), AddressOf(size, b));
  if (const auto quotient = size.quotient())
    return b.CreateUDiv(AsInt64(quotient->first), b.getInt64(quotient->second));
  llvm::Value* sum = nullptr;
  for (const auto& [coefficient, factors] : size.monomials()) {
    llvm::Value* term = b.getInt64(coefficient);
    for (const ir::Dim& factor : factors) term = b.CreateMul(AsInt64(factor), term);
    sum = sum != nullptr ? b.CreateAdd(sum, term) : term;
  }
  if (sum == nullptr) throw Error("No code can be made for a size that is unknown.");
  return sum;
}

}  // namespace kerf::codegen
