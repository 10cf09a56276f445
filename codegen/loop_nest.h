// A fusion as loops over memory: the form between tensors and LLVM.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "ir/function.h"
#include "ir/machine.h"

namespace kerf::codegen {

// A guard is the number of a bool expression, or this.
inline constexpr int kAlways = -1;

// A sum of multiples of loop counters and of computed indices, and a constant.
struct Affine {
  ir::Dims loops;                  // A coefficient for each loop of the nest.
  std::map<int, int64_t> lookups;  // Coefficients, by the number of a kClamp, kQuotient or kScaled.
  int64_t constant = 0;

  auto operator<=>(const Affine&) const = default;
};

// One element's worth of computation. It refers to earlier expressions by their numbers.
struct Expression {
  enum Kind : uint8_t {
    kConstant,     // `value`
    kIndex,        // `affine`
    kInside,       // 0 <= affine < extent
    kClamp,        // operands[0], as an i64 within [0, extent)
    kQuotient,     // affine / extent, where affine is not negative
    kScaled,       // affine × extent, for an extent that is no constant
    kLoad,         // buffer[affine]; zero, and nothing is read, where there is a false operands[0]
    kApply,        // op(operands...)
    kMultiplyAdd,  // operands[0] × operands[1] + operands[2], perhaps rounded only once
    // operands[2], and the products of the `extent` elements in each of the other two operands.
    kDot,
    // A register that lasts through the reduced loops, and starts as the identity of `op`.
    kPartial,
    // What the kPartial operands[0] holds after them, if each iteration sets it to operands[1].
    kTotal,
  };

  Kind kind;
  DType dtype;
  ir::Op op = {};
  std::vector<int> operands;
  Affine affine;
  ir::Dim extent;
  int buffer = 0;
  Array value;
};

struct Store {
  int buffer;
  Affine offset;
  int value;
  std::optional<ir::Op> reduction;  // Over the reduced loops, of which there must be one.
  int guard = kAlways;
  // No later store depends on what is loaded from the places written so far. Storing now frees
  // their registers.
  bool ends_round = false;
};

struct Loop {
  ir::Dim extent;
  bool reduced = false;
  // If it and the loop before it are blocks of so many iterations, so that the last is shorter.
  std::optional<ir::Dim> whole{};
};

// Buffers are numbered as a launch's arguments are: operands, results, scratch. In each round of an
// iteration all loads come before all stores, so a result may overwrite an operand that is read at
// the same index.
//
// A nest reduces either in its stores, or in kTotals: then it stores after the reduced loops, of
// which the last loop is not one.
struct LoopNest {
  std::vector<Loop> loops;  // Outermost first, and never none. The last is vectorised.
  std::vector<Expression> expressions;
  std::vector<Store> stores;
  // Iterations for which it is false are skipped. It is the same throughout a reduction's.
  int guard = kAlways;
  bool is_rare = false;  // The guard is nearly always false, so it is not worth waking a thread.
  // The kLoads whose places each iteration fetches into the cache. Those need not exist. One with
  // an `extent` stands for the stretch that begins where it does: the reduced loops and the last
  // one fetch that in the order of memory, `extent` elements for each lane.
  std::vector<int> prefetches;
  // Whether what it loads and stores after the reduced loops is fetched into the cache before them.
  bool prefetches_epilogue = false;
  // Its one store goes to places that may collide, so it runs in order, on one thread. With an op,
  // it combines its value with what is there.
  bool scatters = false;
  std::optional<ir::Op> scatter_combiner;
  // It only copies this operand to the first result, and is skipped where the two are one buffer.
  std::optional<int> copied_operand;
  // Whether the last loop is one vector, however many of the machine's that makes.
  bool is_one_vector = false;
  int64_t streamed_bytes =
      0;  // Of weights, or other cores' sums: their loads are quicker to issue than to serve.
};

struct LoopKernel {
  std::vector<LoopNest> nests;  // To be run in order.
  int64_t scratch_bytes = 0;    // For all tasks.

  // If there are blocks, tasks share those out, and not the nests. A task takes each block through
  // all the nests, whose first loops run over the blocks, in its own part of the scratch.
  ir::Dim blocks;
  int64_t tasks = 1;
  // Run after all the blocks, on the whole scratch. Without any, a block leaves nothing there, and
  // so any task may take it.
  std::vector<LoopNest> last_nests;
};

// Calls `visit(buffer, place)` for each load and store, and lets it change them.
template <typename Visitor>
void ForEachAccess(LoopNest& nest, Visitor visit) {
  for (Expression& load : nest.expressions) {
    if (load.kind == Expression::kLoad) visit(load.buffer, load.affine);
  }
  for (Store& store : nest.stores) visit(store.buffer, store.offset);
}

// Adds a loop that nothing depends on.
void InsertLoop(LoopNest& nest, int64_t position, Loop loop);

// Drops loops of one iteration, and makes one loop of neighbours that run through memory as one.
void CollapseLoops(LoopNest& nest);

// Splits a long reduction into a nest that leaves partial results in scratch, and one that combines
// them. The blocks fit in cache and can go to different threads, and short sums keep their digits.
// The split depends on the shape alone, so the result does not depend on the number of threads.
void AppendWithSplitReduction(LoopNest nest, int scratch_buffer, LoopKernel& kernel);

// For each expression, whether it changes along a loop.
std::vector<bool> VariesAlong(const LoopNest& nest, size_t loop);

// Loads that run through memory along another loop than the last. It is quicker to load a square of
// both loops' iterations along that one, and to transpose it in registers, than to gather it.
struct Transposition {
  size_t loop;
  int side;
  std::vector<int> loads;
};
std::optional<Transposition> FindTransposition(const LoopNest& nest, const ir::Machine& machine);

// The numbers of the kTotals.
std::vector<int> Totals(const LoopNest& nest);

// The numbers of the kLoads that come after the reduced loops.
std::vector<int> EpilogueLoads(const LoopNest& nest);

// About how many instructions the nest runs.
ir::Dim InstructionCount(const LoopNest& nest, const ir::Machine& machine);

}  // namespace kerf::codegen
