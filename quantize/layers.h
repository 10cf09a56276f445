// The products and the embeddings of a program that can be quantized.
#pragma once

#include <string>
#include <vector>

#include "onnx/writer/writer.h"

namespace kerf::quantize {

struct Layer {
  const ir::Instruction* op;  // A dot, a conv or a gather.
  // In float32. A matrix, or a kernel with all its groups' outputs on the last axis.
  Array weights;
  ir::Value source;      // Layers with the same one have the same weights.
  int64_t channel_axis;  // Of the weights: the first or the last.
  // What is to be quantized for it, or nothing for an embedding. A convolution's is an image that
  // transposes and reshapes lead from.
  ir::Value input;

  std::string name() const { return op->scope.empty() ? std::string(Name(op->op)) : op->scope; }
  bool is_dot() const { return op->op == ir::Op::kDot; }
};

// In the program's order. Throws Error if a weight is not finite.
std::vector<Layer> FindLayers(const onnx::Lowered& program);

// What transposes and reshapes make `x` of.
ir::Value Unmoved(ir::Value x);

// A dot's first operand, with all that is summed on its last axis.
ir::Value AsRows(const ir::Instruction& dot, ir::Value x);

}  // namespace kerf::quantize
