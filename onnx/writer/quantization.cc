// QuantizeLinear and DequantizeLinear, for their formulas.
#include <algorithm>
#include <array>

#include "ir/widening.h"
#include "onnx/writer/translator.h"
#include "passes/pattern.h"

namespace kerf::onnx {
namespace {

using ir::Dims, ir::Instruction, ir::Op, ir::Value;
using passes::patterns::Match, passes::patterns::Pattern;

// Blocks, and integers of 4 bits, came with it.
constexpr int64_t kBlocksOpset = 21;

Pattern Converted(const Pattern& from) { return {Op::kConvert, {from}}; }

// The size of the blocks, if each of these indices is its own place divided by that. Otherwise
// zero.
int64_t BlockSize(const Array& indices) {
  const Shape groups = indices.ToVector<int64_t>();
  const int64_t block = std::ranges::count(groups, 0);
  for (int64_t place = 0; place < std::ssize(groups); ++place) {
    if (block == 0 || groups[place] != place / block) return 0;
  }
  return block;
}

Name Nibbles(Translator& to, Value x) {
  const Array codes = to.NumbersOf(x).AsType(DType::kUInt8);
  Array packed = Array::Zeros({(codes.size() + 1) / 2}, DType::kUInt8);
  uint8_t* const bytes = packed.data<uint8_t>();
  for (size_t i = 0; const uint8_t code : codes.values<uint8_t>())
    bytes[i / 2] |= code << (i % 2 * 4), ++i;
  return to.graph.Nibbles(packed, {x.shape(), /*are_signed=*/false}, to.OriginOf(x));
}

// (convert(codes) - convert(gather(zero, groups))) * gather(scale, groups)
Helds DequantizeBlocks(Translator& to, const Instruction& op) {
  using namespace passes::patterns;  // NOLINT(google-build-using-namespace): for the formula.
  const Match m = MatchValue((Converted(x) - Converted({Op::kGather, {y, first}})) *
                                 Pattern(Op::kGather, {z, first}).As(second),
                             op.result());
  const auto is_known = [&](Wildcard part) { return to.IsKnown(m[part]); };
  if (!m || !std::ranges::all_of(std::array{x, y, z, first}, is_known) || m[first].rank() != 1)
    return {};
  const auto [axis, batch] = m[second].producer()->as<ir::Indexing>();
  const int64_t block = BlockSize(to.NumbersOf(m[first]));
  const auto has_four_bits = [&](Value codes) {
    return codes.dtype() == DType::kUInt8 &&
           std::ranges::max(to.NumbersOf(codes).values<uint8_t>()) < 16;
  };
  if (block == 0 || batch != 0 || m[y].shape() != m[z].shape() ||
      m[z].shape()[axis] != ir::CeilDivide(m[x].shape()[axis], block) ||
      op.result().dtype() != DType::kFloat32 || !has_four_bits(m[x]) || !has_four_bits(m[y]))
    return {};
  to.graph.RequireOpset(kBlocksOpset);
  return {{to.graph.Add("DequantizeLinear", {Nibbles(to, m[x]), to.Plain(m[z]), Nibbles(to, m[y])},
                        {{"axis", axis}, {"block_size", block}})}};
}

// A whole number that codes of that type can hold.
std::optional<double> ZeroPoint(Value x, DType codes) {
  const std::optional<double> zero = ConstantValue(x);
  return zero && Array::Full({}, *zero, codes).At(0) == *zero ? zero : std::nullopt;
}

Helds Dequantize(Translator& to, const Instruction& op) {
  using namespace passes::patterns;  // NOLINT(google-build-using-namespace): for the formula.
  if (const Name weights = DequantizedWeights(to, op.result(), ir::AxesBesides(op.result().rank()));
      !weights.empty())
    return {{weights}};
  const Match m = MatchValue(Converted(Converted(x) - y) * z, op.result());
  if (!m || !ir::IsByte(m[x].dtype()) || m[y].dtype() != DType::kInt32 ||
      m[z].type() != ir::Type{DType::kFloat32, {}})
    return {};
  const std::optional<double> zero = ZeroPoint(m[y], m[x].dtype());
  if (!zero) return {};
  const Held codes = to.Find(m[x]);
  return {{to.graph.Add("DequantizeLinear",
                        {codes.name, to.Plain(m[z]), to.graph.Number(*zero, m[x].dtype())}),
           codes.order}};
}

Helds Quantize(Translator& to, const Instruction& op) {
  using namespace passes::patterns;  // NOLINT(google-build-using-namespace): for the formula.
  const DType dtype = op.result().dtype();
  const Match m = MatchValue(Converted(Pattern(Op::kRound, {x / y}) + z), op.result());
  if (!m || !ir::IsByte(dtype) || m[y].type() != ir::Type{DType::kFloat32, {}}) return {};
  const std::optional<double> zero = ZeroPoint(m[z], dtype);
  if (!zero) return {};
  const Held real = to.Find(m[x]);
  return {
      {to.graph.Add("QuantizeLinear", {real.name, to.Plain(m[y]), to.graph.Number(*zero, dtype)}),
       real.order}};
}

constexpr Rule kRules[] = {
    {Op::kMul, DequantizeBlocks}, {Op::kMul, Dequantize}, {Op::kConvert, Quantize}};

}  // namespace

Name DequantizedWeights(Translator& to, Value weights, const Dims& order) {
  using namespace passes::patterns;  // NOLINT(google-build-using-namespace): for the formula.
  const Match m = MatchValue(Converted(x) * Pattern(Op::kBroadcast, {y}).As(z), weights);
  if (!m || m[x].dtype() != DType::kInt8 || m[y].rank() != 1 || m[y].dtype() != DType::kFloat32 ||
      !to.IsKnown(m[x]) || !to.IsKnown(m[y]))
    return "";
  const int64_t axis = m[z].producer()->axes()[0];
  if (m[y].size(0) != weights.size(axis)) return "";
  return to.graph.Add("DequantizeLinear",
                      {to.In(m[x], order), to.Plain(m[y]),
                       to.graph.Constant(Array::Zeros(m[y].shape(), DType::kInt8))},
                      {{"axis", ir::InversePermutation(order)[axis]}});
}

std::span<const Rule> QuantizationRules() { return kRules; }

}  // namespace kerf::onnx
