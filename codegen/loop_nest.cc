#include "codegen/loop_nest.h"

#include <algorithm>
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

void InsertLoop(LoopNest& nest, int64_t position, Loop loop) {
  for (Affine* affine : AffinesOf(nest)) affine->loops.insert(affine->loops.begin() + position, 0);
  nest.loops.insert(nest.loops.begin() + position, loop);
}

void EraseLoop(LoopNest& nest, int64_t position) {
  for (Affine* affine : AffinesOf(nest)) affine->loops.erase(affine->loops.begin() + position);
  nest.loops.erase(nest.loops.begin() + position);
}

// How many iterations of the loop to put in a block, or zero if splitting it is no use.
int64_t BlockRows(const LoopNest& nest, int64_t position) {
  int64_t row = 1;
  for (size_t i = position + 1; i < nest.loops.size(); ++i) row *= nest.loops[i].extent;
  const int64_t extent = nest.loops[position].extent;
  const bool fills_lanes = position + 1 == std::ssize(nest.loops);
  const int64_t wanted = fills_lanes
                             ? kBlockElements
                             : std::clamp(kBlockElements / row, kFewestBlockRows, kMostBlockRows);
  if (extent < 4 * wanted) return 0;
  // A divisor spares the code for a last, shorter block.
  for (int64_t rows = wanted; rows >= wanted / 4; --rows) {
    if (extent % rows == 0) return rows;
  }
  return wanted;
}

// The same nest over `count` blocks of `rows` iterations of one loop, from the iteration `first`.
// The loop over blocks takes that loop's position.
LoopNest Blocks(LoopNest nest, int64_t position, int64_t first, int64_t count, int64_t rows) {
  nest.loops[position].extent = rows;
  InsertLoop(nest, position, {count});
  for (Affine* affine : AffinesOf(nest)) {
    affine->loops[position] = affine->loops[position + 1] * rows;
    affine->constant += affine->loops[position + 1] * first;
  }
  return nest;
}

}  // namespace

void CollapseLoops(LoopNest& nest) {
  for (int64_t i = std::ssize(nest.loops) - 1; i >= 0 && nest.loops.size() > 1; --i) {
    if (nest.loops[i].extent == 1) EraseLoop(nest, i);
  }
  for (int64_t outer = std::ssize(nest.loops) - 2; outer >= 0; --outer) {
    Loop& inner = nest.loops[outer + 1];
    const auto continues = [&](const Affine* affine) {
      return affine->loops[outer] == affine->loops[outer + 1] * inner.extent;
    };
    if (nest.loops[outer].reduced == inner.reduced &&
        std::ranges::all_of(AffinesOf(nest), continues)) {
      inner.extent *= nest.loops[outer].extent;
      EraseLoop(nest, outer);
    }
  }
  // Lanes that looked their own places up could collide, so give each iteration a single lane.
  if (!nest.scatters) return;
  const std::vector<bool> varies = VariesAcrossLanes(nest);
  const Affine& offset = nest.stores[0].offset;
  if (offset.loops.back() == 0 ||
      std::ranges::any_of(offset.lookups, [&](const auto& term) { return varies[term.first]; })) {
    InsertLoop(nest, std::ssize(nest.loops), {1});
  }
}

void AppendWithSplitReduction(LoopNest nest, int scratch_buffer, LoopKernel& kernel) {
  const int64_t position = std::ranges::find(nest.loops, true, &Loop::reduced) - nest.loops.begin();
  const int64_t rows = position < std::ssize(nest.loops) ? BlockRows(nest, position) : 0;
  if (rows == 0) return kernel.nests.push_back(std::move(nest));

  int64_t outputs = 1;
  for (const Loop& loop : nest.loops) outputs *= loop.reduced ? 1 : loop.extent;
  const int64_t whole = nest.loops[position].extent / rows;
  const int64_t rest = nest.loops[position].extent % rows;
  const int64_t blocks = whole + (rest > 0 ? 1 : 0);
  std::vector<LoopNest> parts = {Blocks(nest, position, 0, whole, rows)};
  if (rest > 0) parts.push_back(Blocks(nest, position, whole * rows, 1, rest));

  LoopNest combine = {.loops = {{blocks, true}, {outputs}}};
  for (size_t i = 0; i < nest.stores.size(); ++i) {
    const Store& store = nest.stores[i];
    if (!store.reduction) continue;
    const DType dtype = nest.expressions[store.value].dtype;
    const auto width = static_cast<int64_t>(ByteSize(dtype));
    const int64_t first = (kernel.scratch_bytes + width - 1) / width;
    const int64_t end = first + blocks * outputs;
    kernel.scratch_bytes = end * width;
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
                                   .extent = end,
                                   .buffer = scratch_buffer});
  }
  kernel.nests.insert(kernel.nests.end(), parts.begin(), parts.end());
  CollapseLoops(combine);
  AppendWithSplitReduction(std::move(combine), scratch_buffer, kernel);
}

std::vector<bool> VariesAcrossLanes(const LoopNest& nest) {
  std::vector<bool> varies;
  for (const Expression& expression : nest.expressions) {
    const Affine& affine = expression.affine;
    bool any = !affine.loops.empty() && affine.loops.back() != 0;
    for (const auto& [lookup, coefficient] : affine.lookups) any = any || varies[lookup];
    if (expression.kind != Expression::kLoad) {
      for (const int operand : expression.operands) any = any || varies[operand];
    }
    varies.push_back(any);
  }
  return varies;
}

}  // namespace kerf::codegen
