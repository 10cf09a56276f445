#include "ir/buffer.h"

namespace kerf::ir {

Dim ArenaBytes(const Function& planned) {
  int64_t bytes = 0;
  for (const Instruction& launch : planned.instructions()) {
    const Schedule& at = launch.schedule;
    if (at.arena != 0) return at.arena;
    for (size_t i = 0; i < at.offsets.size(); ++i) {
      const int64_t size =
          i < launch.results.size() ? launch.results[i].type().bytes() : at.scratch.most();
      if (at.offsets[i] != kOutsideArena) bytes = std::max(bytes, at.offsets[i].most() + size);
    }
  }
  return bytes;
}

Type AtBoundsOf(const Sizes& symbols, const Type& type) {
  if (!type.is_symbolic()) return type;
  Sizes sizes = type.sizes();
  for (Dim& size : sizes) {
    const auto is_mentioned = [&](const Dim& symbol) {
      return std::ranges::count(size.symbols(), symbol.symbol()) > 0;
    };
    if (std::ranges::any_of(symbols, is_mentioned)) size = size.most();
  }
  return Type::Of(type.dtype, sizes, type.layout);
}

Sizes ControlFlowScratchOffsets(const Instruction& op, const Sizes& at_bounds) {
  Dim arena = 0;
  for (const auto& region : op.regions) {
    const Dim own = ArenaBytes(*region);
    // Of two expressions, either may be the larger.
    arena = own.constant() && arena.constant() ? std::max(own.most(), arena.most()) : own + arena;
  }
  Sizes offsets = {AlignedBytes(arena) * std::max<int64_t>(op.schedule.tasks, 1)};
  for (int64_t i = 0; IsCarry(op, i); ++i) {
    const bool has_spare = !Contains(op.schedule.in_place, i);
    const Dim bytes = AtBoundsOf(at_bounds, op.results[i].type()).exact_bytes();
    offsets.push_back(offsets.back() + (has_spare ? AlignedBytes(bytes) : 0));
  }
  return offsets;
}

Value UpdatedOperand(const Instruction& launch) {
  if (launch.op != Op::kFusion) return {};
  const Instruction& last = launch.body().instructions().back();
  if (!Has(last.op, kUpdatesFirstOperand) || last.operands[0].producer() != nullptr) return {};
  return launch.operands[launch.body().PositionOf(last.operands[0])];
}

}  // namespace kerf::ir
