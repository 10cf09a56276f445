#include "codegen/nest_builder.h"

#include <algorithm>
#include <ranges>
#include <string>

#include "ir/buffer.h"

namespace kerf::codegen {

using ir::Dims;
using ir::Op;

namespace {

// x × y + sum. Ranges of products of sizes are loose, and might overflow where no index does.
int64_t Saturated(int64_t x, int64_t y, int64_t sum = 0) {
  constexpr __int128 kFar = int64_t{1} << 60;
  return static_cast<int64_t>(std::clamp(__int128{x} * y + sum, -kFar, kFar));
}

}  // namespace

Affine operator+(Affine x, const Affine& y) {
  for (size_t i = 0; i < x.loops.size(); ++i) x.loops[i] += y.loops[i];
  for (const auto& [lookup, coefficient] : y.lookups) {
    if ((x.lookups[lookup] += coefficient) == 0) x.lookups.erase(lookup);
  }
  x.constant += y.constant;
  return x;
}

Affine operator+(Affine x, int64_t y) {
  x.constant += y;
  return x;
}

Affine operator*(Affine x, int64_t factor) {
  if (factor == 0) x.lookups.clear();
  for (int64_t& coefficient : x.loops) coefficient *= factor;
  for (auto& [lookup, coefficient] : x.lookups) coefficient *= factor;
  x.constant *= factor;
  return x;
}

std::vector<Run> Runs(const ir::Dim& size, int64_t tile, int64_t panel) {
  if (!size.constant()) return {{0, CeilDivide(size, tile), tile}};
  const int64_t extent = size.most();
  std::vector<Run> runs;
  if (extent >= tile) runs.push_back({0, extent / tile, tile});
  const int64_t rest = extent % tile, last = panel > 0 ? rest % panel : rest;
  if (rest > last) runs.push_back({extent - rest, 1, rest - last});
  if (last > 0) runs.push_back({extent - last, 1, last});
  return runs;
}

int64_t InOddLines(int64_t elements, DType dtype) {
  const int64_t line = ir::kBufferAlignment / static_cast<int64_t>(ByteSize(dtype));
  return (ir::CeilDivide(elements, line) | 1) * line;
}

std::vector<Loop> LoopsOver(const ir::Extents& domain, const Dims& reduced) {
  std::vector<Loop> loops;
  for (int64_t axis = 0; axis < std::ssize(domain); ++axis) {
    loops.push_back({domain[axis], ir::Contains(reduced, axis)});
  }
  return loops;
}

NestBuilder::NestBuilder(std::vector<Loop> loops) : nest_{std::move(loops)} {
  counters_.assign(nest_.loops.size(), Fixed(0));
  for (size_t i = 0; i < counters_.size(); ++i) counters_[i].loops[i] = nest_.loops[i].extent != 1;
  if (nest_.loops.empty()) nest_.loops.push_back({1});
}

Affine NestBuilder::Fixed(int64_t constant) const {
  return {.loops = Dims(nest_.loops.size()), .constant = constant};
}

NestBuilder::Range NestBuilder::RangeOf(const Affine& index) const {
  Range sum = {index.constant, index.constant};
  const auto add = [&](int64_t coefficient, Range term) {
    sum.least = Saturated(coefficient, coefficient > 0 ? term.least : term.most, sum.least);
    sum.most = Saturated(coefficient, coefficient > 0 ? term.most : term.least, sum.most);
  };
  for (size_t i = 0; i < index.loops.size(); ++i)
    add(index.loops[i], {0, nest_.loops[i].extent.most() - 1});
  for (const auto& [lookup, coefficient] : index.lookups) add(coefficient, ranges_.at(lookup));
  return sum;
}

bool NestBuilder::IsWithin(const Affine& index, const ir::Dim& extent) const {
  const auto [least, most] = RangeOf(index);
  if (least < 0) return false;
  if (extent.constant() || !index.lookups.empty()) return most < extent.least();
  ir::Dim room = extent - index.constant - 1;
  for (size_t i = 0; i < index.loops.size(); ++i) {
    if (index.loops[i] > 0) room = room - (nest_.loops[i].extent - 1) * index.loops[i];
  }
  return room.least() >= 0;
}

// Each term of the index meets each of the factor, so that equal products cancel, and neighbours
// differ by constants.
Affine NestBuilder::Scale(const Affine& index, const ir::Dim& factor) {
  if (const auto number = factor.constant()) return index * *number;
  Affine product = Fixed(0);
  for (const auto& [coefficient, factors] : factor.monomials()) {
    if (factors.empty()) {
      product = product + index * coefficient;
      continue;
    }
    const auto add = [&](const Affine& term, int64_t times) {
      if (times == 0) return;
      Affine scaled = Fixed(0);
      scaled.lookups[Scaled(term, ProductOf(factors))] = times * coefficient;
      product = product + scaled;
    };
    for (size_t i = 0; i < counters_.size(); ++i) add(counters_[i], index.loops[i]);
    for (const auto& [lookup, times] : index.lookups)
      add({.loops = Dims(index.loops.size()), .lookups = {{lookup, 1}}}, times);
    add(Fixed(1), index.constant);
  }
  return product;
}

int NestBuilder::Scaled(Affine term, ir::Dim factor) {
  if (!term.lookups.empty()) {
    const Expression& inner = nest_.expressions[term.lookups.begin()->first];
    if (inner.kind == Expression::kScaled) term = inner.affine, factor = factor * inner.extent;
  }
  const int64_t most = Saturated(RangeOf(term).most, factor.most());
  const int lookup =
      Add({.kind = Expression::kScaled, .dtype = DType::kInt64, .affine = term, .extent = factor});
  ranges_[lookup] = {0, most};
  return lookup;
}

// The remainder is index - divisor × quotient, so the quotient cancels in a position that puts the
// two together again.
std::pair<Affine, Affine> NestBuilder::Divide(const Affine& index, const ir::Dim& by) {
  Affine quotient = Fixed(0);
  if (!by.constant()) {
    if (IsWithin(index, by)) return {quotient, index};
    const int lookup =
        Add({.kind = Expression::kQuotient, .dtype = DType::kInt64, .affine = index, .extent = by});
    ranges_[lookup] = {0, std::max<int64_t>(RangeOf(index).most, 0)};
    quotient.lookups[lookup] = 1;
    return {quotient, index - Scale(quotient, by)};
  }
  const int64_t divisor = by.most();
  for (size_t i = 0; i < index.loops.size(); ++i) {
    if (index.loops[i] % divisor == 0) quotient.loops[i] = index.loops[i] / divisor;
  }
  for (const auto& [lookup, coefficient] : index.lookups) {
    if (coefficient % divisor == 0) quotient.lookups[lookup] = coefficient / divisor;
  }
  const int64_t least = RangeOf(index - quotient * divisor).least;
  quotient.constant = least >= 0 ? least / divisor : -ir::CeilDivide(-least, divisor);
  const Affine rest = index - quotient * divisor;
  if (const int64_t most = RangeOf(rest).most; most >= divisor) {
    const int lookup = Add(
        {.kind = Expression::kQuotient, .dtype = DType::kInt64, .affine = rest, .extent = divisor});
    ranges_[lookup] = {0, most / divisor};
    quotient.lookups[lookup] = 1;
  }
  return {quotient, index - quotient * divisor};
}

Affine NestBuilder::Clamp(const Affine& index, const ir::Dim& extent) {
  return IsWithin(index, extent) ? index : LookUp(Number(index, DType::kInt64), extent);
}

Affine NestBuilder::LookUp(int integer, const ir::Dim& extent) {
  const int lookup = Add({.kind = Expression::kClamp,
                          .dtype = DType::kInt64,
                          .operands = {integer},
                          .extent = extent});
  ranges_[lookup] = {0, extent.most() - 1};
  Affine index = Fixed(0);
  index.lookups[lookup] = 1;
  return index;
}

Affine NestBuilder::Position(const Index& index, const ir::Extents& sizes) {
  Affine position = Fixed(0);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    position = Scale(position, sizes[axis]) + index[axis];
  return position;
}

Affine NestBuilder::Position(Index index, const ir::Type& type) {
  ir::Sizes sizes = type.sizes();
  if (type.layout.row_major()) return Position(index, sizes);
  Index within;
  ir::Sizes tile;
  for (const auto& [axis, size] : std::views::reverse(type.layout.blocks)) {
    auto [quotient, remainder] = Divide(index[axis], size);
    index[axis] = std::move(quotient);
    sizes[axis] = CeilDivide(sizes[axis], size);
    within.insert(within.begin(), std::move(remainder));
    tile.insert(tile.begin(), size);
  }
  return Position(Join(Pick(index, type.layout.order), within),
                  Join(Pick(sizes, type.layout.order), tile));
}

Index NestBuilder::Unflatten(Affine position, const ir::Extents& sizes) {
  Index index(sizes.size(), Fixed(0));
  const int64_t first =
      std::ranges::find_if(sizes, [](auto& size) { return size != 1; }) - sizes.begin();
  for (int64_t axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
    if (axis <= first) {
      index[axis] = position;
      break;
    }
    std::tie(position, index[axis]) = Divide(position, sizes[axis]);
  }
  return index;
}

int NestBuilder::Inside(const Affine& index, const ir::Dim& extent, int guard) {
  if (IsWithin(index, extent)) return guard;
  const int inside =
      Add({.kind = Expression::kInside, .dtype = DType::kBool, .affine = index, .extent = extent});
  return guard == kAlways ? inside : Apply(Op::kAnd, DType::kBool, {guard, inside});
}

int NestBuilder::Select(int guard, int if_true, int if_false) {
  if (guard == kAlways) return if_true;
  return Apply(Op::kSelect, nest_.expressions[if_true].dtype, {guard, if_true, if_false});
}

int NestBuilder::Constant(const Array& value) {
  return Add({.kind = Expression::kConstant, .dtype = value.dtype(), .value = value});
}

int NestBuilder::Number(const Affine& index, DType dtype) {
  const int number = Add({.kind = Expression::kIndex, .dtype = DType::kInt64, .affine = index});
  return dtype == DType::kInt64 ? number : Apply(Op::kConvert, dtype, {number});
}

int NestBuilder::Load(int buffer, DType dtype, const Affine& position, int guard) {
  return Add({.kind = Expression::kLoad,
              .dtype = dtype,
              .operands = guard == kAlways ? std::vector<int>() : std::vector{guard},
              .affine = position,
              .buffer = buffer});
}

int NestBuilder::Apply(Op op, DType dtype, std::vector<int> operands) {
  return Add(
      {.kind = Expression::kApply, .dtype = dtype, .op = op, .operands = std::move(operands)});
}

int NestBuilder::MultiplyAdd(int x, int y, int sum) {
  const DType dtype = nest_.expressions[sum].dtype;
  const auto widened = [&](int factor) {
    return nest_.expressions[factor].dtype == dtype ? factor : Apply(Op::kConvert, dtype, {factor});
  };
  return Add({.kind = Expression::kMultiplyAdd,
              .dtype = dtype,
              .operands = {widened(x), widened(y), sum}});
}

int NestBuilder::Word(const std::vector<int>& elements) {
  const Expression first = nest_.expressions[elements[0]];
  const int64_t count = std::ssize(elements), bits = InfoOf(first.dtype).bits;
  const DType dtype = count * bits == 32 ? DType::kInt32 : DType::kInt16;
  bool lie_together = true;
  for (int64_t place = 0; const int element : elements) {
    const Expression& load = nest_.expressions[element];
    lie_together = lie_together && load.kind == Expression::kLoad && load.buffer == first.buffer &&
                   load.operands == first.operands && load.affine == first.affine + place++;
  }
  if (lie_together) {
    const auto [position, rest] = Divide(first.affine, count);
    if (rest == Fixed(0))
      return Load(first.buffer, dtype, position,
                  first.operands.empty() ? kAlways : first.operands[0]);
  }
  int word = Constant(0, dtype);
  for (double shift = 0; const int element : elements) {
    const int field = Apply(Op::kBitcast, bits == 8 ? DType::kUInt8 : DType::kUInt16, {element});
    word = Apply(Op::kOr, dtype,
                 {word, Apply(Op::kShiftLeft, dtype,
                              {Apply(Op::kConvert, dtype, {field}), Constant(shift, dtype)})});
    shift += static_cast<double>(bits);
  }
  return word;
}

int NestBuilder::Dot(const std::vector<int>& left, const std::vector<int>& right, int sum) {
  if (left.size() == 1) return MultiplyAdd(left[0], right[0], sum);
  const DType dtype = nest_.expressions[sum].dtype;
  return Add({.kind = Expression::kDot,
              .dtype = dtype,
              .operands = {Word(left), Word(right), sum},
              .extent = std::ssize(left)});
}

int NestBuilder::Partial(Op reduction, DType dtype) {
  nest_.expressions.push_back({.kind = Expression::kPartial, .dtype = dtype, .op = reduction});
  return static_cast<int>(nest_.expressions.size()) - 1;
}

int NestBuilder::Total(int partial, int next) {
  return Add({.kind = Expression::kTotal,
              .dtype = nest_.expressions[partial].dtype,
              .operands = {partial, next}});
}

int NestBuilder::Add(Expression e) {
  std::string bytes;
  if (e.kind == Expression::kConstant) {
    bytes.assign(reinterpret_cast<const char*>(e.value.bytes()), e.value.byte_size());
  } else if (!e.extent.constant()) {
    bytes = ToString(e.extent);
  }
  const auto [entry, is_new] = numbers_.emplace(
      Key(e.kind, e.dtype, e.op, e.operands, e.affine, e.extent.most(), e.buffer, bytes),
      nest_.expressions.size());
  if (is_new) nest_.expressions.push_back(std::move(e));
  return entry->second;
}

}  // namespace kerf::codegen
