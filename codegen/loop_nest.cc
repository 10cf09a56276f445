#include "codegen/loop_nest.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace kerf::codegen {
namespace {

// A block of a split reduction reads about this many elements, which is L1's worth of floats...
constexpr int64_t kBlockElements = 8192;
// ...but has enough rows that the partial results are few beside what was read.
constexpr int64_t kFewestBlockRows = 64;
// Rounding errors grow with the number of additions into one lane.
constexpr int64_t kMostBlockRows = 256;

std::vector<Affine*> AffinesOf(LoopNest& nest) {
  std::vector<Affine*> affines;
  for (Expression& expression : nest.expressions) {
    if (!expression.affine.loops.empty()) affines.push_back(&expression.affine);
  }
  for (Store& store : nest.stores) affines.push_back(&store.offset);
  return affines;
}

bool IsScaled(const LoopNest& nest, int lookup, size_t loop) {
  const Expression& term = nest.expressions[lookup];
  return term.kind == Expression::kScaled && term.affine.loops[loop] != 0;
}

void EraseLoop(LoopNest& nest, int64_t position) {
  for (Affine* affine : AffinesOf(nest))
    std::erase_if(affine->lookups,
                  [&](const auto& term) { return IsScaled(nest, term.first, position); });
  for (Affine* affine : AffinesOf(nest)) affine->loops.erase(affine->loops.begin() + position);
  nest.loops.erase(nest.loops.begin() + position);
}

// How far an iteration of the loop moves the index.
ir::Dim StrideOf(const LoopNest& nest, const Affine& index, size_t loop) {
  ir::Dim stride = index.loops[loop];
  for (const auto& [lookup, coefficient] : index.lookups) {
    if (IsScaled(nest, lookup, loop))
      stride = stride + nest.expressions[lookup].extent * coefficient;
  }
  return stride;
}

// Whether every index runs through the loop and the next as through one.
bool Continues(const LoopNest& nest, size_t outer) {
  const auto continues = [&](const Affine& index) {
    return index.loops.empty() || StrideOf(nest, index, outer) == StrideOf(nest, index, outer + 1) *
                                                                      nest.loops[outer + 1].extent;
  };
  return std::ranges::all_of(nest.stores, continues, &Store::offset) &&
         std::ranges::all_of(nest.expressions, [&](const Expression& each) {
           return each.kind == Expression::kScaled || continues(each.affine);
         });
}

// How many iterations of the loop to put in a block, or zero if splitting it is no use.
int64_t BlockRows(const LoopNest& nest, int64_t position, int64_t longest) {
  int64_t row = 1;
  for (size_t i = position + 1; i < nest.loops.size(); ++i) row *= nest.loops[i].extent.most();
  const ir::Dim& extent = nest.loops[position].extent;
  const bool fills_lanes = position + 1 == std::ssize(nest.loops);
  const int64_t wanted = fills_lanes
                             ? kBlockElements
                             : std::clamp(kBlockElements / row, kFewestBlockRows, kMostBlockRows);
  if (longest < 4 * wanted) return 0;
  // A divisor spares the code for a last, shorter block.
  for (int64_t rows = wanted; rows >= wanted / 4; --rows) {
    if (IsMultiple(extent, rows)) return rows;
  }
  return wanted;
}

// The same nest over `count` blocks of `rows` iterations of one loop, from the iteration `first`.
// The loop over blocks takes that loop's position.
LoopNest Blocks(LoopNest nest, int64_t position, int64_t first, const ir::Dim& count,
                int64_t rows) {
  nest.loops[position].extent = rows;
  InsertLoop(nest, position, {count});
  for (Affine* affine : AffinesOf(nest)) {
    affine->loops[position] = affine->loops[position + 1] * rows;
    affine->constant += affine->loops[position + 1] * first;
  }
  return nest;
}

std::vector<int> Stored(const LoopNest& nest) {
  std::vector<int> values;
  for (const Store& store : nest.stores) values.push_back(store.value);
  return values;
}

// For each expression, whether some of `roots` need it. A kTotal needs nothing.
std::vector<bool> Needed(const LoopNest& nest, const std::vector<int>& roots) {
  std::vector<bool> needed(nest.expressions.size());
  for (const int root : roots) needed[root] = true;
  for (int64_t i = std::ssize(needed) - 1; i >= 0; --i) {
    const Expression& expression = nest.expressions[i];
    if (!needed[i] || expression.kind == Expression::kTotal) continue;
    for (const int operand : expression.operands) needed[operand] = true;
  }
  return needed;
}

}  // namespace

void InsertLoop(LoopNest& nest, int64_t position, Loop loop) {
  for (Affine* affine : AffinesOf(nest)) affine->loops.insert(affine->loops.begin() + position, 0);
  nest.loops.insert(nest.loops.begin() + position, std::move(loop));
}

void CollapseLoops(LoopNest& nest) {
  // No other loop could take the lanes of these.
  const bool keeps_last =
      nest.guard != kAlways || !Totals(nest).empty() ||
      std::ranges::any_of(nest.stores, [](auto& s) { return s.guard != kAlways; });
  for (int64_t i = std::ssize(nest.loops) - (keeps_last ? 2 : 1); i >= 0 && nest.loops.size() > 1;
       --i) {
    if (nest.loops[i].extent == 1) EraseLoop(nest, i);
  }
  // A reduction of one term is that term.
  if (std::ranges::none_of(nest.loops, &Loop::reduced)) {
    for (Store& store : nest.stores) store.reduction.reset();
  }
  // One vector would grow with each loop that joined its own.
  for (int64_t outer = std::ssize(nest.loops) - (nest.is_one_vector ? 3 : 2); outer >= 0; --outer) {
    Loop& inner = nest.loops[outer + 1];
    if (nest.loops[outer].reduced == inner.reduced && Continues(nest, outer)) {
      inner.extent = inner.extent * nest.loops[outer].extent;
      EraseLoop(nest, outer);
    }
  }
  // Lanes that looked their own places up could collide, so give each iteration a single lane.
  if (!nest.scatters) return;
  const std::vector<bool> varies = VariesAlong(nest, nest.loops.size() - 1);
  const Affine& offset = nest.stores[0].offset;
  if (offset.loops.back() == 0 ||
      std::ranges::any_of(offset.lookups, [&](const auto& term) { return varies[term.first]; })) {
    InsertLoop(nest, std::ssize(nest.loops), {1});
  }
}

namespace {

// The first reduced loop has at most `longest` iterations. A quotient's own bound would not do:
// that of (n² - n) / 64 stays above n's however often it is divided.
void AppendInBlocks(LoopNest nest, int64_t longest, int scratch_buffer, LoopKernel& kernel) {
  const int64_t position = std::ranges::find(nest.loops, true, &Loop::reduced) - nest.loops.begin();
  if (position == std::ssize(nest.loops)) return kernel.nests.push_back(std::move(nest));
  longest = std::min(longest, nest.loops[position].extent.most());
  const int64_t rows = BlockRows(nest, position, longest);
  if (rows == 0) return kernel.nests.push_back(std::move(nest));

  ir::Dim results = 1;
  for (const Loop& loop : nest.loops) results = results * (loop.reduced ? 1 : loop.extent);
  const int64_t outputs = results.most();
  const ir::Dim extent = nest.loops[position].extent;
  const int64_t whole = longest / rows, blocks = ir::CeilDivide(longest, rows);

  std::vector<LoopNest> parts;
  if (extent.constant()) {
    parts.push_back(Blocks(nest, position, 0, whole, rows));
    if (blocks > whole) parts.push_back(Blocks(nest, position, whole * rows, 1, longest % rows));
  } else {
    parts.push_back(Blocks(nest, position, 0, CeilDivide(extent, rows), rows));
    if (!IsMultiple(extent, rows)) parts[0].loops[position + 1].whole = extent;
  }

  LoopNest combine = {.loops = {{CeilDivide(extent, rows), true}, {results}}};
  for (size_t i = 0; i < nest.stores.size(); ++i) {
    const Store& store = nest.stores[i];
    if (!store.reduction) continue;
    const DType dtype = nest.expressions[store.value].dtype;
    const auto width = static_cast<int64_t>(ByteSize(dtype));
    const int64_t first = (kernel.scratch_bytes + width - 1) / width;
    kernel.scratch_bytes = (first + blocks * outputs) * width;
    for (size_t part = 0; part < parts.size(); ++part) {
      Store& partial = parts[part].stores[i];
      partial.buffer = scratch_buffer;
      partial.offset.constant = first + (part == 0 ? 0 : whole * outputs);
      partial.offset.loops[position] = outputs;
    }
    combine.stores.push_back({store.buffer,
                              {.loops = {0, 1}, .constant = store.offset.constant},
                              static_cast<int>(combine.expressions.size()),
                              store.reduction});
    combine.expressions.push_back({.kind = Expression::kLoad,
                                   .dtype = dtype,
                                   .affine = {.loops = {outputs, 1}, .constant = first},
                                   .buffer = scratch_buffer});
  }
  kernel.nests.insert(kernel.nests.end(), parts.begin(), parts.end());
  CollapseLoops(combine);
  AppendInBlocks(std::move(combine), blocks, scratch_buffer, kernel);
}

}  // namespace

void AppendWithSplitReduction(LoopNest nest, int scratch_buffer, LoopKernel& kernel) {
  AppendInBlocks(std::move(nest), std::numeric_limits<int64_t>::max(), scratch_buffer, kernel);
}

std::vector<bool> VariesAlong(const LoopNest& nest, size_t loop) {
  std::vector<bool> varies;
  for (const Expression& expression : nest.expressions) {
    const Affine& affine = expression.affine;
    bool any = expression.kind == Expression::kPartial ||
               (!affine.loops.empty() && affine.loops[loop] != 0);
    for (const auto& [lookup, coefficient] : affine.lookups) any = any || varies[lookup];
    for (const int operand : expression.operands) any = any || varies[operand];
    varies.push_back(any);
  }
  return varies;
}

std::optional<Transposition> FindTransposition(const LoopNest& nest, const ir::Machine& machine) {
  const ir::CostModel& costs = machine.costs;
  const auto side =
      static_cast<int>(std::min(machine.Lanes(DType::kFloat32), costs.largest_transposed_side));
  if (nest.loops.back().extent.constant().value_or(0) < side ||
      std::ssize(nest.expressions) > costs.most_transposed_expressions || nest.scatters ||
      nest.guard != kAlways || std::ranges::any_of(nest.loops, &Loop::reduced)) {
    return std::nullopt;
  }
  const std::vector<bool> across = VariesAlong(nest, nest.loops.size() - 1);
  for (size_t loop = 0; loop + 1 < nest.loops.size(); ++loop) {
    if (!IsMultiple(nest.loops[loop].extent, side)) continue;
    const std::vector<bool> along = VariesAlong(nest, loop);
    const auto varies = [&](const auto& term) { return along[term.first] || across[term.first]; };
    Transposition found = {loop, side};
    for (int i = 0; i < std::ssize(nest.expressions); ++i) {
      const Expression& load = nest.expressions[i];
      if (load.kind == Expression::kLoad && ByteSize(load.dtype) == sizeof(float) &&
          load.operands.empty() && load.affine.loops[loop] == 1 && load.affine.loops.back() > 1 &&
          std::ranges::none_of(load.affine.lookups, varies)) {
        found.loads.push_back(i);
      }
    }
    if (!found.loads.empty()) return found;
  }
  return std::nullopt;
}

std::vector<int> Totals(const LoopNest& nest) {
  std::vector<int> totals;
  for (int i = 0; i < std::ssize(nest.expressions); ++i) {
    if (nest.expressions[i].kind == Expression::kTotal) totals.push_back(i);
  }
  return totals;
}

std::vector<int> EpilogueLoads(const LoopNest& nest) {
  const std::vector<bool> needed = Needed(nest, Stored(nest));
  std::vector<int> loads;
  for (int i = 0; i < std::ssize(needed); ++i) {
    if (needed[i] && nest.expressions[i].kind == Expression::kLoad) loads.push_back(i);
  }
  return loads;
}

ir::Dim InstructionCount(const LoopNest& nest, const ir::Machine& machine) {
  ir::Dim kept = CeilDivide(nest.loops.back().extent, machine.Lanes(DType::kFloat32)), reduced = 1;
  for (size_t i = 0; i + 1 < nest.loops.size(); ++i) {
    ir::Dim& trips = nest.loops[i].reduced ? reduced : kept;
    trips = trips * nest.loops[i].extent;
  }
  std::vector<int> summed;
  for (const int total : Totals(nest)) summed.push_back(nest.expressions[total].operands[1]);
  const auto count = [&](const std::vector<int>& roots) {
    const std::vector<bool> needed = Needed(nest, roots);
    int64_t instructions = 0;
    for (size_t i = 0; i < needed.size(); ++i) {
      const Expression& e = nest.expressions[i];
      if (!needed[i]) continue;
      const bool is_long = e.kind == Expression::kApply && IsTranscendental(e.op);
      const bool is_scalar = is_long && (Has(e.op, ir::kCallsLibm) || e.dtype == DType::kFloat64);
      instructions += (is_long ? machine.costs.instructions_per_transcendental : 1) *
                      (is_scalar ? machine.Lanes(DType::kFloat32) : 1);
    }
    return instructions;
  };
  const int64_t storing = count(Stored(nest)) + std::ssize(nest.stores);
  if (summed.empty()) return kept * reduced * storing;
  const int64_t summing = count(summed) - std::ssize(summed);
  return kept * (reduced * summing + storing);
}

}  // namespace kerf::codegen
