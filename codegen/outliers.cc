#include "codegen/outliers.h"

#include <utility>

#include "ir/buffer.h"

namespace kerf::codegen {
namespace {

using ir::Op;

// A tile is 3×3 patches of 2×2 pixels, and each window holds one patch whole. An energy is a sum
// of squared values.
constexpr int64_t kPatchesAcross = 3, kPatches = 9, kPatchSide = 2;

// The scratch has these rows, with a number for each tile of the block. The patches come first.
constexpr int64_t kScreenRow = kPatches, kVerdictRow = kPatches + 1, kRows = kPatches + 2;

// A tile may have so many times the energy of its quietest patch. Below that ratio, which is 256
// in size, outputs keep four digits. A patch counts as having an energy of 1 for each channel at
// least, or the blank background of an image would take the slow path.
constexpr double kLargestRatio = 65536;

// The screen weighs pixels unevenly, and so lets through tiles with a quarter of that energy.
constexpr double kScreenMargin = 0.25;

}  // namespace

Outliers::Outliers(const ir::Function& body, const ir::Instruction& conv,
                   const WinogradTiles& tiles, int64_t first)
    : body_(body),
      conv_(conv),
      tiles_(tiles),
      first_(first),
      channels_(conv.operands[0].shape().back()) {}

int64_t Outliers::scratch_bytes() const {
  return ir::AlignedBytes(ir::Type{tiles_.dtype, {kRows, tiles_.block}}.bytes());
}

std::vector<LoopNest> Outliers::Nests() const {
  return {ScreenNest(), PatchesNest(), VerdictNest()};
}

int Outliers::Found(Elements& nest) const {
  return nest.Apply(Op::kNotEqual, DType::kBool,
                    {Load(nest, kVerdictRow), nest.Constant(0, tiles_.dtype)});
}

int Outliers::NotFound(Elements& nest) const {
  return nest.Apply(Op::kEqual, DType::kBool,
                    {Load(nest, kVerdictRow), nest.Constant(0, tiles_.dtype)});
}

// Each pixel goes into one of the four corners of the transformed tile, so their energy tells, at
// a ninth of the cost, that nearly every tile has nothing large in it.
LoopNest Outliers::ScreenNest() const {
  constexpr int64_t kSide = kPatchesAcross * kPatchSide;
  Elements nest(body_, {{tiles_.blocks}, {tiles_.block}, {channels_, /*reduced=*/true}});
  int energy = nest.Constant(0, tiles_.dtype);
  for (const int64_t point : {int64_t{0}, kSide - 1, kSide * (kSide - 1), kSide * kSide - 1}) {
    const Index place = {nest.Fixed(point), nest.counters()[1], nest.counters()[2]};
    const int corner = nest.Load(nest.ScratchBuffer(), tiles_.dtype,
                                 nest.Position(place, tiles_.Transformed(channels_)));
    energy = nest.MultiplyAdd(corner, corner, energy);
  }
  nest.nest().stores.push_back(
      {nest.ScratchBuffer(), Place(nest, nest.Fixed(kScreenRow)), energy, Op::kReduceSum});
  return std::move(nest.nest());
}

// Beyond the image its edge stands in, so that padding is not taken for a quiet patch.
LoopNest Outliers::PatchesNest() const {
  Elements nest(body_, {{tiles_.blocks},
                        {tiles_.block},
                        {kPatchesAcross},
                        {kPatchesAcross},
                        {channels_, /*reduced=*/true}});
  const Index& counters = nest.counters();
  const ir::Value x = conv_.operands[0];
  const Index at = nest.Unflatten(tiles_.Number(nest), tiles_.shape);
  const auto along = [&](int axis, int64_t offset) {
    return nest.Clamp(at[axis] * tiles_.side + counters[axis + 1] * kPatchSide +
                          (offset - conv_.as<ir::Padding>().low[axis - 1].most()),
                      x.size(axis));
  };
  int energy = nest.Constant(0, tiles_.dtype);
  for (int64_t i = 0; i < kPatchSide * kPatchSide; ++i) {
    const int value =
        nest.At(x, {at[0], along(1, i / kPatchSide), along(2, i % kPatchSide), counters[4]});
    energy = nest.MultiplyAdd(value, value, energy);
  }
  nest.nest().is_rare = true;
  nest.nest().guard = IsSuspect(nest);  // Tiles past the last are zeros, and never are.
  nest.nest().stores.push_back({nest.ScratchBuffer(),
                                Place(nest, counters[2] * kPatchesAcross + counters[3]), energy,
                                Op::kReduceSum});
  return std::move(nest.nest());
}

LoopNest Outliers::VerdictNest() const {
  const DType dtype = tiles_.dtype;
  Elements nest(body_, {{tiles_.blocks}, {tiles_.block}});
  const int is_suspect = IsSuspect(nest);
  const int zero = nest.Constant(0, dtype), one = nest.Constant(1, dtype);
  // The others' patches were never measured.
  const auto patch = [&](int64_t row) { return nest.Select(is_suspect, Load(nest, row), zero); };
  int total = patch(0), least = total;
  for (int64_t row = 1; row < kPatches; ++row) {
    total = nest.Apply(Op::kAdd, dtype, {total, patch(row)});
    least = nest.Apply(Op::kMin, dtype, {least, patch(row)});
  }
  least =
      nest.Apply(Op::kMax, dtype, {least, nest.Constant(static_cast<double>(channels_), dtype)});
  const int limit = nest.Apply(Op::kMul, dtype, {least, nest.Constant(kLargestRatio, dtype)});
  const int is_even = nest.Apply(Op::kLess, DType::kBool, {total, limit});  // NaN is not.
  nest.nest().stores.push_back({nest.ScratchBuffer(), Place(nest, nest.Fixed(kVerdictRow)),
                                nest.Select(is_even, zero, one)});
  return std::move(nest.nest());
}

Affine Outliers::Place(const Elements& nest, const Affine& row) const {
  return row * tiles_.block + nest.counters()[1] + first_;
}

int Outliers::Load(Elements& nest, int64_t row) const {
  return nest.Load(nest.ScratchBuffer(), tiles_.dtype, Place(nest, nest.Fixed(row)));
}

int Outliers::IsSuspect(Elements& nest) const {
  const double limit = kScreenMargin * kLargestRatio * static_cast<double>(channels_);
  const int is_quiet = nest.Apply(Op::kLess, DType::kBool,
                                  {Load(nest, kScreenRow), nest.Constant(limit, tiles_.dtype)});
  return nest.Apply(Op::kEqual, DType::kBool, {is_quiet, nest.Constant(0, DType::kBool)});
}

}  // namespace kerf::codegen
