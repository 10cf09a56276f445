// A fusion as loops over memory: the form between tensors and LLVM.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::codegen {

// A sum of multiples of loop counters and of looked-up indices, and a constant.
struct Affine {
  ir::Dims loops;                  // A coefficient for each loop of the nest.
  std::map<int, int64_t> lookups;  // Coefficients, by the number of a kClamp expression.
  int64_t constant = 0;

  auto operator<=>(const Affine&) const = default;
};

// One element's worth of computation. It refers to earlier expressions by their numbers.
struct Expression {
  enum Kind : uint8_t {
    kConstant,  // `value`
    kIndex,     // `affine`
    kInside,    // 0 <= affine < extent
    kClamp,     // operands[0], as an i64 within [0, extent)
    kLoad,      // buffer[affine], of `extent` elements. Unspecified where operands[0] is false.
    kApply,     // op(operands...)
    // Of two operands, over the reduced loops. A nest with one is a tile: its last two loops are
    // unrolled into registers, and the expressions that follow are evaluated on the complete sum.
    kSumOfProducts,
  };

  Kind kind;
  DType dtype;
  ir::Op op = {};
  std::vector<int> operands;
  Affine affine;
  int64_t extent = 0;
  int buffer = 0;
  Array value;
};

struct Store {
  int buffer;
  Affine offset;
  int value;
  std::optional<ir::Op> reduction;  // Combines the values over the reduced loops.
};

struct Loop {
  int64_t extent;
  bool reduced = false;
};

// Buffers are numbered as a step's arguments are: operands, results, scratch. In each iteration
// all loads come before all stores, so a result may overwrite an operand that is read in step.
struct LoopNest {
  std::vector<Loop> loops;  // Outermost first, and never none. The last is vectorised.
  std::vector<Expression> expressions;
  std::vector<Store> stores;
  // Its one store adds to what is there, at places that may collide, so it runs on one thread.
  bool scatters = false;
};

struct LoopKernel {
  std::vector<LoopNest> nests;  // To be run in order.
  int64_t scratch_bytes = 0;
};

// Drops loops of one iteration, and makes one loop of neighbours that run through memory as one.
void CollapseLoops(LoopNest& nest);

// Splits a long reduction into a nest that leaves partial results in scratch, and one that combines
// them. The blocks fit in cache and can go to different threads, and short sums keep their digits.
// The split depends on the shape alone, so the result does not depend on the number of threads.
void AppendWithSplitReduction(LoopNest nest, int scratch_buffer, LoopKernel& kernel);

// For each expression, whether it changes along the last loop.
std::vector<bool> VariesAcrossLanes(const LoopNest& nest);

}  // namespace kerf::codegen
