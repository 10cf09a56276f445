// Attention and rotary embeddings.
#include "kerf/tensor/attention.h"

#include <cmath>

#include "onnx/node.h"

namespace kerf::onnx {
namespace {

// (batch, steps, heads, depth), from (batch, heads, steps, depth) or (batch, steps, width).
Tensor ByHead(Node& x, const Tensor& y, std::string_view heads) {
  x.Ignore(heads);
  if (y.rank() == 4) return SwapAxes(y, 1, 2);
  Require(y.rank() == 3 && x.integer(heads) > 0,
          "It takes four axes, or three and a number of heads.");
  return Reshape(
      y, {y.size(0), y.size(1), x.integer(heads), FloorDivide(y.size(2), x.integer(heads))});
}

// The inverse, for a tensor like the node's first input.
Tensor AsGiven(const Node& x, const Tensor& y) {
  return x[0].rank() == 4 ? SwapAxes(y, 1, 2)
                          : Reshape(y, {y.size(0), y.size(1), y.size(2) * y.size(3)});
}

// Which keys each query sees. `position` is the key at which the first query stands.
void Restrict(Node& x, const Size& queries, const Size& keys, const Tensor& position,
              DotProductAttentionOptions& options) {
  if (Tensor mask = x.optional(3)) {
    const bool hides = mask.dtype() == DType::kBool;
    if (!mask.size(-1).Is(keys) && mask.size(-1) < keys) {
      Sizes missing = mask.sizes();
      missing.back() = keys - missing.back();
      mask = Concatenate({mask, Full(missing, hides ? 0 : -INFINITY, mask.dtype())}, -1);
    }
    (hides ? options.masks.emplace_back() : options.bias) = mask;
  }
  if (x.optional(6)) options.masks.push_back(Arange(keys) < OnAxis(x[6], 0, 4));
  const Tensor lag = position + ExpandDims(Arange(queries), 1) - Arange(keys);
  if (const int64_t left = x.integer("left_window_size", -1); left >= 0)
    options.masks.push_back(lag <= left);
  if (const int64_t right = x.integer("right_window_size", -1); right >= 0)
    options.masks.push_back(lag >= -right);
  if (!x.flag("is_causal")) return;
  if (position.rank() == 0 && !x.wants(3) && x.number("softcap", 0) == 0) {
    options.position = position;
    options.causal = true;
  } else {
    options.masks.push_back(lag >= 0);
  }
}

// The result, and the scores at the stage that is asked for.
std::pair<Tensor, Tensor> AttendWithScores(Node& x, const Tensor& query, const Tensor& key,
                                           const Tensor& value,
                                           const DotProductAttentionOptions& options) {
  Require(key.shape(2) > 0, "It has no heads.");
  const auto for_each_head = [&](const Tensor& y) {
    return Repeat(Wide(y), query.shape(2) / key.shape(2), 2);
  };
  TensorList stages = {Einsum("bqhd,bkhd->bhqk", {Wide(query), for_each_head(key)}) *
                       options.scale.value_or(1)};
  const double cap = x.number("softcap", 0);
  stages.push_back(cap != 0 ? Tanh(stages[0] / cap) * cap : stages[0]);
  Tensor scores = options.bias ? stages[1] + options.bias : stages[1];
  for (const Tensor& mask : options.masks) scores = Where(mask, scores, -INFINITY);
  const Tensor is_blind = Equal(Max(scores, -1, kKeepDims), -INFINITY);
  stages.insert(stages.end(), {scores, Where(is_blind, 0, Softmax(Where(is_blind, 0, scores)))});
  const int64_t stage = x.integer("qk_matmul_output_mode", 0);
  Require(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode must be 0, 1, 2 or 3.");
  return {Cast(Einsum("bhqk,bkhd->bqhd", {stages[3], for_each_head(value)}), query.dtype()),
          Cast(stages[stage], query.dtype())};
}

Tensors Attend(Node& x) {
  x.Ignore("softmax_precision");  // It is never narrower than float32.
  x.Ignore("qk_matmul_output_mode");
  const Tensor query = ByHead(x, x[0], "q_num_heads");
  const auto with_past = [&](size_t input) {
    const Tensor own = SwapAxes(ByHead(x, x[input], "kv_num_heads"), 1, 2);
    return x.optional(input + 3) ? Concatenate({x[input + 3], own}, 2) : own;
  };
  const Tensor keys = with_past(1), values = with_past(2), key = SwapAxes(keys, 1, 2),
               value = SwapAxes(values, 1, 2);
  Tensor position = x.optional(4) ? x[4].size(2) : 0;
  if (x.optional(6)) position = OnAxis(x[6], 0, 4) - query.size(1);
  DotProductAttentionOptions options = {
      .scale = x.number("scale", 1 / std::sqrt(static_cast<double>(query.shape(3))))};
  Restrict(x, query.size(1), key.size(1), position, options);
  if (x.number("softcap", 0) == 0 && !x.wants(3))
    return {AsGiven(x, DotProductAttention(query, key, value, options)), keys, values};
  const auto [mixed, scores] = AttendWithScores(x, query, key, value, options);
  return {AsGiven(x, mixed), keys, values, scores};
}

Tensors Rotate(Node& x) {
  const Tensor heads = ByHead(x, x[0], "num_heads");
  const int64_t given = x.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t input) {
    return ExpandDims(x.optional(3) ? Take(x[input], x[3], 0) : x[input], 2);
  };
  return AsGiven(x, Rotated(heads, table(1), table(2), given > 0 ? given : heads.shape(3),
                            x.flag("interleaved")));
}

constexpr OperatorRow kRows[] = {{"Attention", Attend}, {"RotaryEmbedding", Rotate}};

}  // namespace

Tensor Rotated(const Tensor& heads, const Tensor& cos, const Tensor& sin, int64_t depth,
               bool is_interleaved) {
  const Tensor first = Along(heads, 3, is_interleaved ? Range{0, depth, 2} : Range{0, depth / 2});
  const Tensor second =
      Along(heads, 3, is_interleaved ? Range{1, depth, 2} : Range{depth / 2, depth});
  const Tensor pairs =
      Stack({first * cos - second * sin, first * sin + second * cos}, is_interleaved ? 4 : 3);
  const Tensor turned = Reshape(pairs, {heads.size(0), heads.size(1), heads.size(2), depth});
  return Concatenate({turned, Along(heads, 3, Range{depth})}, 3);
}

std::span<const OperatorRow> AttentionRows() { return kRows; }

}  // namespace kerf::onnx
