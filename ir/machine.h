// The machine that a program is planned and generated for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "ir/cost_model.h"
#include "kerf/base/dtype.h"

namespace kerf::ir {

// What a processor has for types narrower than float32. A dot instruction multiplies a 32-bit word
// of neighbouring elements in each lane by another, and adds the products to that lane's sum.
struct NarrowInstructions {
  enum Method : uint8_t {
    kOneInstruction,
    kTwoPairDots,    // Of the even bytes, and of the odd ones.
    kWideningLoads,  // Helium's, which leave one byte in each lane.
  };

  // Four of these by four int8: uint8 with VNNI, and int8 on Arm.
  std::optional<DType> byte_dot{};
  Method byte_method = kOneInstruction;
  bool pair_dot = false;  // Two int16 by two.
  bool bfloat16_dot = false;
  bool widens_float16 = false;
  bool has_matrix_tiles = false;  // AMX, which only oneDNN uses.
  // Whether code is planned for these, and then made of plainer ones.
  bool are_emulated = false;

  // How many products of those types one instruction adds to a lane.
  int64_t Terms(DType left, DType right) const {
    if (left == byte_dot && right == DType::kInt8) return byte_method == kWideningLoads ? 1 : 4;
    if (left == DType::kInt16 && (right == DType::kInt8 || right == left)) return pair_dot ? 2 : 1;
    return left == DType::kBFloat16 && right == left && bfloat16_dot ? 2 : 1;
  }
};

struct Machine {
  std::string triple, cpu, features;  // As LLVM spells them.
  int vector_bytes = 64;
  int vector_registers = 32;
  bool has_masks = false;   // Whether loading or storing some lanes costs no more than all.
  int64_t cache_bytes = 0;  // A thread's part of the largest cache that is its core's own.
  int threads = 1;
  CostModel costs;
  NarrowInstructions narrow{};
  int64_t first_cache_bytes = 32 << 10;
  // Whether additions have ports of their own, which multiply-adds leave free, and enough loads
  // start in a cycle to give each of both an element from memory.
  bool has_own_adders = false;
  bool prefetches = true;
  // Without vectors, integers share their registers with addresses. A tile may have so many.
  int integer_registers = 0;
  // Unless it is zero, weights are packed in panels of so many columns, whatever the tiles. Several
  // machines can then read one copy.
  int64_t panel_columns = 0;
  // Unless it is zero, layers are tiled to save memory and not time, in tiles of so many bytes.
  int64_t most_tile_bytes = 0;
  // Padding is read from an array of zeros, up to so far from its middle. In flash that takes room.
  int64_t most_zero_bytes = 256 << 10;

  int64_t Lanes(DType dtype) const {
    return std::max<int64_t>(vector_bytes / static_cast<int64_t>(ByteSize(dtype)), 1);
  }

  int64_t CacheShare(double share) const {
    return static_cast<int64_t>(static_cast<double>(cache_bytes) * share);
  }
  // Whether one core's cache holds so much beside the next, and whether all their caches do not.
  bool Fits(int64_t bytes) const { return bytes <= CacheShare(costs.working_set_share); }
  bool Spills(int64_t bytes) const { return bytes > CacheShare(costs.working_set_share) * threads; }
  // Whether it is too much to be expected in any cache.
  bool ComesFromMemory(int64_t bytes) const { return bytes > costs.caches_of_data * cache_bytes; }

  // Whether threads that share out so many parts finish together.
  bool IsEven(int64_t parts) const {
    return parts % threads == 0 || parts >= costs.parts_per_thread * threads;
  }

  // How many threads so many cycles of work are worth.
  int64_t TasksFor(double cycles) const {
    const double worthwhile = cycles / costs.least_cycles_per_task;
    return static_cast<int64_t>(std::clamp<double>(worthwhile, 1, threads));
  }

  // How long a kernel takes whose arithmetic would take one core so many cycles.
  double KernelCycles(double arithmetic, int64_t bytes, int64_t tasks) const {
    const double cached =
        Spills(bytes) ? costs.shared_cache_bytes_per_cycle : costs.own_cache_bytes_per_cycle;
    const double rate = ComesFromMemory(bytes) ? costs.memory_bytes_per_cycle : cached;
    return std::max(arithmetic, static_cast<double>(bytes) / rate) / static_cast<double>(tasks) +
           (tasks > 1 ? costs.barrier_cycles : 0);
  }

  // As a kernel sees it that runs within a task.
  Machine Serial() const {
    Machine serial = *this;
    serial.threads = 1;
    return serial;
  }
};

}  // namespace kerf::ir
