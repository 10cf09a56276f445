#include "kerf/tensor/attention.h"

#include <fmt/format.h>

#include <cmath>

#include "ir/attention.h"
#include "ir/builder.h"
#include "kerf/base/error.h"
#include "kerf/tensor/ops.h"
#include "tensor/draws.h"
#include "tensor/lazy.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using tensor::InTrace;
using tensor::ValueOf;
using tensor::Wrap;

void RequireHeads(const Tensor& x, std::string_view role) {
  if (x.rank() == 4 && x.shape(2) > 0 && x.shape(3) > 0) return;
  throw Error(fmt::format("The {} must have the shape (batch, steps, heads, depth), but has {}.",
                          role, ShapeToString(x.shape())));
}

ir::Value OverScores(Tensor x, DType dtype) {
  while (x.rank() < 4) x = ExpandDims(x, 0);
  return ValueOf(x, dtype);
}

}  // namespace

Tensor DotProductAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                           const DotProductAttentionOptions& options) {
  const auto formula = [&] {
    RequireHeads(query, "query");
    RequireHeads(key, "key");
    RequireHeads(value, "value");
    const DType dtype = tensor::FloatResultType({query, key, value}), wide = ComputedAs(dtype);
    // Keys that all the samples share are not copied either.
    const Size batch = query.size(0).Is(1) ? key.size(0) : query.size(0);
    const auto for_batch = [&](const Tensor& x) {
      return ValueOf(BroadcastTo(x, {batch, x.size(1), x.size(2), x.size(3)}), wide);
    };
    const Tensor position = options.position ? Reshape(options.position, {}) : Tensor(0);
    ir::AttentionInputs inputs = {for_batch(query), for_batch(key), for_batch(value),
                                  ValueOf(position, DType::kInt32)};
    for (const Tensor& mask : options.masks)
      inputs.modifiers.push_back(OverScores(mask, DType::kBool));
    if (options.bias) inputs.modifiers.push_back(OverScores(options.bias, wide));
    if (options.dropout > 0) {
      const Tensor seeds = 0x1p24 * tensor::DrawUnit({batch, query.size(2), query.size(1), 1},
                                                     DType::kFloat32, options.random_state);
      inputs.modifiers.push_back(ValueOf(seeds, DType::kInt32));
    }
    const ir::Attending how = {
        options.scale.value_or(1 / std::sqrt(static_cast<double>(query.shape(3)))), options.causal,
        options.window, options.averages_if_all_hidden, options.dropout};
    return Wrap(ir::Convert(ir::Attention(inputs, how), dtype));
  };
  return InTrace(formula).leaf();
}

Tensor Rotary(const Tensor& x, const Tensor& start, double wavelength) {
  const auto formula = [&] {
    RequireHeads(x, "tensor to rotate");
    const int64_t depth = x.shape(3), half = depth / 2;
    if (depth % 2 != 0) throw Error(fmt::format("Rotary needs an even depth, but got {}.", depth));
    std::vector<float> rates;
    for (int64_t i = 0; i < depth; ++i)
      rates.push_back(static_cast<float>(
          std::pow(wavelength, -static_cast<double>(i % half) / static_cast<double>(half))));
    const Tensor positions = Reshape(Cast(Arange(x.size(1)) + start, DType::kFloat32), {-1, 1, 1});
    const Tensor angles = positions * Array({depth}, rates);
    const Tensor partners =
        Concatenate({-x[{kEllipsis, Range{half}}], x[{kEllipsis, Range{0, half}}]}, -1);
    return x * Cast(Cos(angles), x.dtype()) + partners * Cast(Sin(angles), x.dtype());
  };
  return InTrace(formula).leaf();
}

Tensor RmsNormalize(const Tensor& x, double epsilon) {
  const DType dtype = tensor::FloatResultType({x});
  const Tensor wide = Cast(x, ComputedAs(dtype));
  return Cast(wide * Rsqrt(Mean(Square(wide), -1, kKeepDims) + epsilon), dtype);
}

}  // namespace kerf
