// The sizes of one call of a library's program, and what follows from them.
#pragma once

#include "runtime/standalone/layout.h"

namespace kerf::standalone {

class Sizes {
 public:
  // `memory` has room for so many words.
  static int64_t WordsFor(const Program& program) {
    return program.size_count + program.formula_count;
  }
  Sizes(const Program& program, const kerf_signature& signature, int64_t* memory)
      : program_(program),
        signature_(signature),
        table_(memory),
        values_(memory + program.size_count) {}

  // The sizes that the program computes begin at their bounds.
  kerf_status Give(const int64_t* given) {
    if (given == nullptr && program_.given_count > 0) return KERF_BAD_SIZE;
    for (int64_t i = 0; i < program_.size_count; ++i)
      table_[i] = i < program_.given_count ? given[i] : program_.bounds[i];
    if (!AreWithinBounds()) return KERF_BAD_SIZE;
    Update();
    for (int64_t i = 0; i < program_.slack_count; ++i) {
      if (values_[1 + i] < 0) return KERF_BAD_SIZE;
    }
    return KERF_OK;
  }

  bool AreWithinBounds() const {
    for (int64_t i = 0; i < program_.size_count; ++i) {
      if (table_[i] < 0 || table_[i] > program_.bounds[i]) return false;
    }
    return true;
  }

  void Update() { program_.formulas(table_, values_); }

  int64_t* table() const { return table_; }
  int64_t arena_bytes() const { return values_[0]; }
  // The outputs are counted after the inputs.
  int64_t sample_bytes(int64_t array) const { return values_[1 + program_.slack_count + array]; }

  void WriteOutputShapes(int64_t batch, int64_t* shapes) const {
    const int64_t* next =
        values_ + 1 + program_.slack_count + signature_.input_count + signature_.output_count;
    for (int64_t i = 0; i < signature_.output_count; ++i) {
      for (int64_t axis = 0; axis < signature_.outputs[i].rank; ++axis, ++next)
        *shapes++ = axis == 0 && signature_.batch == 0 ? batch : *next;
    }
  }

 private:
  const Program& program_;
  const kerf_signature& signature_;
  int64_t* const table_;
  int64_t* const values_;
};

}  // namespace kerf::standalone
