// Attention and its gradient in float32, a block of queries against a block of keys at a time. The
// softmax is kept up to date as the keys go by, so no more than one block's scores exist.
#pragma once

#include <stdint.h>

namespace kerf::routines {

// An operand of [batch, steps, heads, depth], or one that broadcasts to the scores, [batch, heads,
// query steps, key steps]. Strides count elements, and that of a depth is 1.
struct View {
  const void* data;
  int64_t strides[4];
};

// See ir/attention.h. Generated code fills it in, so every member begins a 64-bit word, on every
// target.
struct Attention {
  int64_t queries, keys, heads, key_heads, depth, value_depth;
  double scale, dropout;
  int64_t causal, window, averages;
  View query, key, value, position, seeds;
  int64_t mask_count, bias_count;
  const View* modifiers;       // The masks, then the biases.
  View y, largest, total, dy;  // What the gradient reads besides.
  float* results[3];           // Dense.
};

// A routine is named kerf_OP_LANESxREGISTERS, as in kerf_attention_16x32. An item is a sample, a
// head of the keys and, but for the gradient, one of that head's blocks of queries.
using AttentionRoutine = void(const Attention* attention, int64_t item, void* scratch);

// A block's queries lie across so many vectors. Each head of a group counts as a query.
inline constexpr int64_t kQueryVectors = 3, kKeysPerBlock = 64;

// Both depths are rounded up to whole vectors. Only the gradient keeps anything for each key.
inline constexpr int64_t AttentionScratchBytes(int64_t lanes, int64_t depths, int64_t keys) {
  return 4 * (kQueryVectors * lanes * (3 * depths + 2 * kKeysPerBlock) + (keys + 1) * depths);
}

}  // namespace kerf::routines
