// Reads a formula such as (convert(codes) - zero) * scale, however a front end has spelled it, as
// narrow codes and the small tables that say what they stand for.
#pragma once

#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// A number for each of some codes.
struct Table {
  // A scalar, or with an axis for each of the codes', of size 1 where the number does not change.
  ir::Value values;
  // If there are any: for each place along `axis`, the place in `values` that it shares with
  // others.
  ir::Value groups{};
  int64_t axis = 0;

  bool VariesAlong(const ir::Dims& axes) const;
  ir::Value SpreadOver(const ir::Sizes& sizes) const;
};

// Each function here appends to that of the codes.
struct Quantized {
  ir::Value codes;  // Bytes, or 16-bit floats.
  std::optional<Table> zero{};
  std::vector<Table> scales{};

  static std::optional<Quantized> Of(ir::Value x);

  std::vector<Table*> tables();
  Quantized Transposed(const ir::Dims& permutation) const;
  // Nothing if a table would have to be spread over more than it is.
  std::optional<Quantized> Reshaped(const ir::Sizes& sizes) const;
  ir::Value AsFloat32() const;
};

// What the ops that make an integer prove of it.
struct Interval {
  double least, most;

  static Interval Of(DType dtype);
  static Interval Of(ir::Value x);

  bool IsWithin(const Interval& other) const { return least >= other.least && most <= other.most; }
};

}  // namespace kerf::passes
