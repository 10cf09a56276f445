// Attention and its gradient: building them, and reading their operands.
#pragma once

#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// The operands that both ops begin with.
struct AttentionInputs {
  // [batch, steps, heads, depth]. Keys and values may have fewer heads, each of which then serves a
  // group of neighbouring heads of the query.
  Value query, key, value;
  Value position;  // An integer scalar. See Attending.
  // Each broadcasts to the scores, [batch, heads, query steps, key steps]. A bool hides a key where
  // it is false, and a float is added to the scores. An i32 has a random seed for each query, which
  // decides the keys that dropout takes.
  std::vector<Value> modifiers;

  static AttentionInputs Of(Op op, const std::vector<Value>& operands);
};

Value Attention(const AttentionInputs& inputs, const Attending& how);

// The weights that it gives to the values, in the shape of the scores.
Value AttentionWeights(const AttentionInputs& inputs, const Attending& how);

// The gradients for the query, the key and the value.
std::vector<Value> AttentionGradients(const Instruction& attention, Value dy);

// attention_grad's last operands: the results of `attention`, then the gradient of the first.
inline constexpr size_t kAttentionRecords = 4;

}  // namespace kerf::ir
