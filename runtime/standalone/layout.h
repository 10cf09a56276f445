// What the compiler writes into a library for the library's own runtime to read. The compiler fills
// these very structures in, and codegen/constant_data.h lays them out for the target.
#pragma once

#include "codegen/abi.h"
#include "runtime/standalone/api.h"
#include "runtime/standalone/pool.h"

namespace kerf::standalone {

// Where one of an entry's buffers is.
struct Slot {
  enum Kind : uint8_t { kInput, kOutput, kState, kWeights };
  int64_t kind;
  int64_t at;  // A position among the inputs or outputs, or else an offset in bytes.
};

struct Program {
  int64_t batch;
  codegen::Entry entry;
  int64_t slot_count;
  const Slot* slots;

  // Its symbols: first those that the caller gives, then those that it computes.
  int64_t given_count, size_count;
  const int64_t* bounds;
  // They give the arena's bytes; slacks, which are negative at sizes that do not fit; each input's
  // and output's bytes, for one sample if the batch is free; and the outputs' shapes.
  codegen::Formulas formulas;
  int64_t formula_count, slack_count;
};

// The code for one kind of processor.
struct Variant {
  // Of x86-64, from 2 to 4; 5 adds VNNI, and 6 bfloat16. On Arm, 1 has the dot products.
  int64_t level;
  const Program* predict;  // For a free batch, ever smaller ones down to 1.
  const Program* train;
};

// What the self-test needs of the compiler's table of types.
struct ElementType {
  int64_t kind, bits, digits;
};

// What only some targets have, and only some libraries need: see services.cc.
struct Threads {
  void (*start)(Worker* place);
  void (*stop)(Worker* worker);
  decltype(&Worker::ShareOut) share_out;
};
struct Files {
  decltype(&MapFile) map;
  decltype(&UnmapFile) unmap;
};

struct Library {
  const kerf_info* info;
  int64_t variant_count;
  const Variant* variants;       // The most demanding first.
  const unsigned char* weights;  // Null if they are apart.
  int64_t weights_bytes;
  int64_t architecture;            // Which weights that are apart must have too.
  int64_t initial_state, answers;  // Offsets in the weights.
  int64_t learning_rate;           // The offset of a float in the state, or zero.
  int64_t most_slots;
  int64_t least_workspace_bytes;  // Without an arena.
  const ElementType* types;       // By kerf_tensor::dtype.
  const Threads* threads;         // Null if it has one thread.
  const Files* files;             // Null unless it can map its weights.
};

// The rest is in the weights, which have the same bytes on every target.

struct WeightsHeader {
  char magic[8];
  int64_t checksum;      // Of all that follows.
  int64_t architecture;  // A digest of the code that reads them.
  int64_t id;            // A digest of their values, and of the state's layout.
  int64_t answer_count;
};
inline constexpr int64_t kChecksummedFrom = offsetof(WeightsHeader, architecture);

struct StateHeader {
  char magic[8];
  int64_t id;
};

// An element of an output for the self-test's sample.
struct Answer {
  int64_t output, position;
  double value, tolerance;
};

// A workspace is the session, a worker for each further thread, the slots and the arena. It may lie
// anywhere, so each starts at the next multiple of this.
inline constexpr int64_t kAlignment = 128;
inline constexpr int64_t Aligned(int64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// Four words at a time, so that it keeps up with memory. Each step is invertible, so a change to
// one word always changes the result.
class Checksum {
 public:
  // Each block but the last must be a multiple of four words.
  Checksum& Add(const void* memory, int64_t bytes) {
    const auto* next = static_cast<const unsigned char*>(memory);
    uint64_t a = a_, b = b_, c = c_, d = d_, words[4];
    for (; bytes >= int64_t{sizeof words}; bytes -= sizeof words, next += sizeof words) {
      __builtin_memcpy(words, next, sizeof words);
      a = Mix(a, words[0]), b = Mix(b, words[1]), c = Mix(c, words[2]), d = Mix(d, words[3]);
    }
    for (; bytes > 0; --bytes) a = Mix(a, *next++);
    a_ = a, b_ = b, c_ = c, d_ = d;
    return *this;
  }

  int64_t value() const { return static_cast<int64_t>(Mix(Mix(Mix(Mix(0, a_), b_), c_), d_)); }

 private:
  static uint64_t Mix(uint64_t sum, uint64_t word) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    sum = (sum ^ word) * kGoldenRatio;
    return sum << 29 | sum >> 35;
  }

  uint64_t a_ = 1, b_ = 2, c_ = 3, d_ = 4;
};

// The self-test's inputs. As integers, 0 and 1 are in every vocabulary. No two inputs are equal,
// since the distance between equal ones would be all rounding error.
inline double SampleElement(int64_t input, int64_t position, bool is_float) {
  const auto scattered = static_cast<double>((position * (97 + 2 * input) + 31 + 59 * input) % 251);
  return is_float ? scattered / 256 : (scattered > 125 ? 1 : 0);
}

// Among the self-test's inputs and answers, a string stands for its size.
inline constexpr char kSampleText[] = "a";

}  // namespace kerf::standalone
