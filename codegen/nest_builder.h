// Writes a loop nest: the arithmetic of its indices, and its expressions, each of them once.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "codegen/loop_nest.h"
#include "ir/function.h"

namespace kerf::codegen {

using Index = std::vector<Affine>;  // One for each axis.

Affine operator+(Affine x, const Affine& y);
Affine operator+(Affine x, int64_t y);
Affine operator*(Affine x, int64_t factor);
inline Affine operator-(const Affine& x, const Affine& y) { return x + y * -1; }
inline Affine operator-(const Affine& x, int64_t y) { return x + -y; }

using ir::Join;
using ir::Pick;

// `count` tiles of one size along an axis, the first of them at `first`.
struct Run {
  int64_t first;
  ir::Dim count;
  int64_t size;
};

// The whole tiles, then what is left. A size that is no constant has one run, which may overhang.
// Where a tile takes several panels, what is left of the last panel is a run of its own.
std::vector<Run> Runs(const ir::Dim& size, int64_t tile, int64_t panel = 0);

// At least so many elements. With that stride, neighbours are spread over all the sets of a cache.
int64_t InOddLines(int64_t elements, DType dtype);

std::vector<Loop> LoopsOver(const ir::Extents& domain, const ir::Dims& reduced = {});

// Functions that return an int return the number of an expression.
class NestBuilder {
 public:
  explicit NestBuilder(std::vector<Loop> loops);

  // Indices. What the ranges of the loops already settle costs no expression.

  const Index& counters() const { return counters_; }
  Affine Fixed(int64_t constant) const;
  Affine Scale(const Affine& index, const ir::Dim& factor);
  Affine Size(const ir::Dim& size) { return Scale(Fixed(1), size); }
  // The quotient, rounded down, and the remainder. Only by a constant may a negative index be
  // divided.
  std::pair<Affine, Affine> Divide(const Affine& index, const ir::Dim& by);
  Affine Clamp(const Affine& index, const ir::Dim& extent);
  Affine LookUp(int integer, const ir::Dim& extent);  // Clamped too.
  Affine Position(const Index& index, const ir::Extents& sizes);
  Affine Position(Index index, const ir::Type& type);  // In its layout.
  Index Unflatten(Affine position, const ir::Extents& sizes);

  // Guards.

  int Inside(const Affine& index, const ir::Dim& extent, int guard = kAlways);
  int Select(int guard, int if_true, int if_false);

  // Values.

  int Constant(const Array& value);
  int Constant(double value, DType dtype) { return Constant(Array::Full({}, value, dtype)); }
  int Number(const Affine& index, DType dtype);
  int Load(int buffer, DType dtype, const Affine& position, int guard = kAlways);
  int Apply(ir::Op op, DType dtype, std::vector<int> operands);
  int MultiplyAdd(int x, int y, int sum);
  // The bits of some narrow elements as one integer, the first of them lowest. It is one load where
  // they lie together.
  int Word(const std::vector<int>& elements);
  int Dot(const std::vector<int>& left, const std::vector<int>& right, int sum);
  int Partial(ir::Op reduction, DType dtype);
  int Total(int partial, int next);

  LoopNest& nest() { return nest_; }

 private:
  struct Range {
    int64_t least, most;
  };
  Range RangeOf(const Affine& index) const;
  bool IsWithin(const Affine& index, const ir::Dim& extent) const;
  int Scaled(Affine term, ir::Dim factor);
  int Add(Expression expression);

  LoopNest nest_;
  Index counters_;
  std::map<int, Range> ranges_;  // Of each lookup.
  using Key = std::tuple<Expression::Kind, DType, ir::Op, std::vector<int>, Affine, int64_t, int,
                         std::string>;
  std::map<Key, int> numbers_;
};

}  // namespace kerf::codegen
