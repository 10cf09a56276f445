// The attentions and embeddings that ONNX Runtime's optimizer and model builder write for
// transformers.
#include "base/limits.h"
#include "kerf/tensor/attention.h"
#include "kerf/tensor/indexing.h"
#include "onnx/node.h"

namespace kerf::onnx {
namespace {

// (batch, steps, heads, depth), from (batch, steps, width).
Tensor ByHead(const Tensor& y, int64_t heads) {
  Require(y.rank() == 3 && heads > 0,
          "It takes (batch, steps, width), and a number of heads. Kerf implements no packed form.");
  return Reshape(y, {y.size(0), y.size(1), heads, y.shape(2) / heads});
}

Tensor Joined(const Tensor& y) { return Reshape(y, {y.size(0), y.size(1), y.size(2) * y.size(3)}); }
// A cache has the heads before the steps.
Tensor Swapped(const Tensor& y) { return SwapAxes(y, 1, 2); }

void RefuseInputsFrom(const Node& x, size_t first) {
  for (size_t input = first; input < first + 8; ++input)
    Require(!x.optional(input), "Kerf does not implement its input " + std::to_string(input) + '.');
}

DotProductAttentionOptions Scaling(Node& x) {
  const double scale = x.number("scale", 0);
  return {.scale = scale != 0 ? std::optional(scale) : std::nullopt};
}

// A mask has each sample's length, or the ends and then the starts, or else a 0 for each hidden
// key.
Tensor Visible(const Tensor& mask, const Size& batch, const Size& keys) {
  if (mask.rank() > 1)
    return Reshape(mask > 0, {batch, 1, mask.rank() == 2 ? 1 : mask.size(1), keys});
  Tensor is_early = Arange(keys) < OnAxis(Along(mask, 0, Range{0, batch}), 0, 4);
  if (mask.size(0) == batch) return is_early;
  Require(mask.size(0) == 2 * batch, "Kerf does not implement that form of mask.");
  return LogicalAnd(is_early, Arange(keys) >= OnAxis(Along(mask, 0, Range{batch}), 0, 4));
}

Tensor Mix(Node& x, const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
           const Tensor& bias, const Size& past) {
  DotProductAttentionOptions options = Scaling(x);
  const double hidden = x.number("mask_filter_value", -10000);
  options.bias = bias;
  if (mask)
    options.bias =
        Cast(Where(Visible(mask, query.size(0), key.size(1)), 0.0, hidden), query.dtype()) +
        (bias ? bias : 0);
  options.causal = x.flag("unidirectional");
  options.position = past;
  return Joined(DotProductAttention(query, key, value, options));
}

// It projects its input itself.
Tensors SelfAttention(Node& x) {
  Require(!x.flag("do_rotary") && !x.flag("past_present_share_buffer"),
          "Kerf does not implement do_rotary or past_present_share_buffer.");
  RefuseInputsFrom(x, 6);
  const Tensor all = Matmul(x[0], x[1]) + (x.optional(2) ? x[2] : 0);
  const Shape widths =
      x.has("qkv_hidden_sizes") ? Shape(x.ints("qkv_hidden_sizes")) : Shape(3, all.shape(-1) / 3);
  Require(widths.size() == 3, "qkv_hidden_sizes needs three numbers.");
  TensorList parts;
  for (Size first = 0; const int64_t width : widths) {
    parts.push_back(ByHead(Along(all, -1, Range{first, first + width}), x.integer("num_heads")));
    first = first + width;
  }
  for (int64_t i = 1; i < 3 && x.optional(4); ++i)
    parts[i] = Concatenate({Swapped(x[4][i - 1]), parts[i]}, 1);
  const Tensor y = Mix(x, parts[0], parts[1], parts[2], x.optional(3), x.optional(5),
                       parts[1].size(1) - parts[0].size(1));
  return {y, x.wants(1) ? Stack({Swapped(parts[1]), Swapped(parts[2])}) : Tensor()};
}

Tensors MultiHead(Node& x) {
  RefuseInputsFrom(x, 8);
  const int64_t heads = x.integer("num_heads");
  TensorList parts;
  for (size_t i = 0; i < 3; ++i) {
    if (i > 0 && x[i].rank() == 4) {
      parts.push_back(Swapped(x[i]));
      continue;
    }
    const Size first = x[0].size(-1) * i;
    const Tensor own = ByHead(
        x.optional(3) ? x[i] + Along(x[3], 0, Range{first, first + x[i].size(-1)}) : x[i], heads);
    parts.push_back(i > 0 && x.optional(5 + i) ? Concatenate({Swapped(x[5 + i]), own}, 1) : own);
  }
  return {Mix(x, parts[0], parts[1], parts[2], x.optional(4), x.optional(5),
              x.optional(6) ? x[6].size(2) : 0),
          Swapped(parts[1]), Swapped(parts[2])};
}

Tensor RotatedAt(const Tensor& heads, const Tensor& positions, const Tensor& cos, const Tensor& sin,
                 bool is_interleaved) {
  const auto rows = [&](const Tensor& table) { return ExpandDims(Take(table, positions, 0), 2); };
  return Rotated(heads, rows(cos), rows(sin), 2 * cos.shape(1), is_interleaved);
}

// Input 5 has each sample's last position, and input 6 the length of the longest.
Tensors GroupQuery(Node& x) {
  Require(x.number("softcap", 0) == 0 && x.integer("smooth_softmax", 0) <= 0 &&
              x.integer("qk_output", 0) == 0,
          "Kerf does not implement softcap, smooth_softmax or qk_output.");
  RefuseInputsFrom(x, 11);
  const int64_t heads = limits::CheckedSize("num_heads", x.integer("num_heads"));
  const int64_t shared = limits::CheckedSize("kv_num_heads", x.integer("kv_num_heads"));
  const Tensor packed = x.optional(1) ? Tensor() : ByHead(x[0], heads + 2 * shared);
  const auto part = [&](size_t input, int64_t first, int64_t count) {
    return packed ? Along(packed, 2, Range{first, first + count}) : ByHead(x[input], count);
  };
  Tensor query = part(0, 0, heads), key = part(1, heads, shared);
  const Size batch = query.size(0), steps = query.size(1);
  const Tensor last = Reshape(x[5], {batch, 1}), past = Maximum(last + 1 - steps, 0),
               positions = past + Arange(steps);
  const bool is_interleaved = x.flag("rotary_interleaved");
  if (x.flag("do_rotary")) {
    for (Tensor* y : {&query, &key})
      *y = RotatedAt(*y, x.optional(9) ? x[9] : positions, x[7], x[8], is_interleaved);
  }
  const Size room = x.optional(3) ? x[3].size(2) : 0, length = room >= x.size(6) ? room : x.size(6);
  const Tensor places = OnAxis(Arange(length), 2, 4), start = OnAxis(past, 0, 4);
  const auto extended = [&](size_t input, const Tensor& own) {
    const Tensor fresh = Swapped(own),
                 lag = BroadcastTo(Clip(places - start, 0, steps - 1), {batch, shared, length, 1});
    Tensor rest = Where(places < start + steps, TakeAlongAxis(fresh, lag, 2), 0);
    if (!x.optional(input)) return rest;
    return Where(
        places < start,
        Concatenate({x[input], Zeros({batch, shared, length - room, fresh.size(3)}, fresh.dtype())},
                    2),
        rest);
  };
  const Tensor keys = extended(3, key), values = extended(4, part(2, heads + shared, shared));
  DotProductAttentionOptions options = Scaling(x);
  const Tensor lag = Reshape(positions, {batch, 1, steps, 1}) - Arange(length);
  options.masks = {lag >= 0};
  if (const int64_t window = x.integer("local_window_size", -1); window >= 0)
    options.masks.push_back(lag < window);
  options.bias = x.optional(10);
  return {Joined(DotProductAttention(query, Swapped(keys), Swapped(values), options)), keys,
          values};
}

// One position stands for those from it on.
Tensors Rotate(Node& x) {
  Require(x.number("scale", 1) == 1 && !x.flag("is_packed_batching"),
          "Kerf does not implement scale or is_packed_batching.");
  x.Ignore("rotary_embedding_dim");  // The tables tell.
  const int64_t given = x.integer("num_heads", 0);
  Require(x[2].rank() == 2 && x[2].shape(1) > 0, "Its tables need rows and columns.");
  const Tensor heads = x[0].rank() == 4
                           ? Swapped(x[0])
                           : ByHead(x[0], given > 0 ? given : x[0].shape(-1) / (2 * x[2].shape(1)));
  const Tensor positions = x[1].rank() == 2 ? x[1] : Reshape(x[1], {1, 1}) + Arange(heads.size(1));
  const Tensor y = RotatedAt(heads, positions, x[2], x[3], x.flag("interleaved"));
  return x[0].rank() == 4 ? Swapped(y) : Joined(y);
}

// The result, each sample's length, and the sum that was normalized.
Tensors Embed(Node& x) {
  x.Ignore("mask_index_type");
  Tensor sum = Take(x[2], x[0], 0) + Take(x[3], x.optional(8) ? x[8] : Arange(x[0].size(1)), 0);
  if (x.optional(1)) sum += Take(x[4], x[1], 0);
  const Tensor y =
      Cast(Standardize(Wide(sum), -1, x.number("epsilon", 1e-12F)).value, sum.dtype()) * x[5] +
      x[6];
  return {y,
          x.optional(7) ? Sum(Cast(Equal(x[7], 1), DType::kInt32), 1)
                        : Zeros({x[0].size(0)}, DType::kInt32),
          sum};
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"com.microsoft.Attention",               SelfAttention},
  {"com.microsoft.MultiHeadAttention",      MultiHead},
  {"com.microsoft.GroupQueryAttention",     GroupQuery},
  {"com.microsoft.RotaryEmbedding",         Rotate},
  {"com.microsoft.EmbedLayerNormalization", Embed},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> MicrosoftRows() { return kRows; }

}  // namespace kerf::onnx
