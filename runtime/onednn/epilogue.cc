#include "runtime/onednn/epilogue.h"

#include <algorithm>
#include <cmath>

namespace kerf::runtime::onednn {
namespace {

using dnnl::algorithm;
using ir::Op;
using ir::Value;

struct Eltwise {
  algorithm kind;
  float alpha = 0;
  float beta = 0;
};

// Only what passes NaN on, which oneDNN's clip, tanh and sigmoid do not. Nor does its relu, so this
// uses an elu without a negative part. Its alpha is -0, for results of +0.
std::optional<Eltwise> Unary(Op op) {
  // clang-format off
  switch (op) {
    case Op::kRelu:     return Eltwise{algorithm::eltwise_elu, -0.0F};
    case Op::kSilu:     return Eltwise{algorithm::eltwise_swish, 1};
    case Op::kGelu:     return Eltwise{algorithm::eltwise_gelu_erf};
    case Op::kGeluTanh: return Eltwise{algorithm::eltwise_gelu_tanh};
    case Op::kAbs:      return Eltwise{algorithm::eltwise_abs};
    case Op::kNeg:      return Eltwise{algorithm::eltwise_linear, -1};
    default:            return std::nullopt;
  }
  // clang-format on
}

std::optional<Eltwise> WithConstant(Op op, float constant, bool constant_first) {
  if (!std::isfinite(constant)) return std::nullopt;
  // clang-format off
  switch (op) {
    case Op::kAdd: return Eltwise{algorithm::eltwise_linear, 1, constant};
    case Op::kSub: return constant_first ? Eltwise{algorithm::eltwise_linear, -1, constant}
                                         : Eltwise{algorithm::eltwise_linear, 1, -constant};
    case Op::kMul: return Eltwise{algorithm::eltwise_linear, constant};
    default:       return std::nullopt;
  }
  // clang-format on
}

std::optional<algorithm> Binary(Op op, bool other_first) {
  if (op == Op::kAdd) return algorithm::binary_add;
  if (op == Op::kMul) return algorithm::binary_mul;
  if (op == Op::kSub && !other_first) return algorithm::binary_sub;
  return std::nullopt;
}

// oneDNN is fast for a scalar, a vector of channels or a whole tensor, and for no other broadcast.
std::optional<Binding> BindOperand(Value operand, const EpilogueShapes& shapes) {
  const ir::Instruction* broadcast = operand.ProducedBy(Op::kBroadcast);
  const Value stored = broadcast != nullptr ? broadcast->operands[0] : operand;
  if (stored.producer() != nullptr) return std::nullopt;
  const int64_t size = stored.type().size();
  const int64_t channels =
      ElementCount({operand.shape().begin() + std::min(shapes.first_channel_axis, operand.rank()),
                    operand.shape().end()});
  const bool along_channels =
      broadcast == nullptr || std::ranges::all_of(broadcast->axes(), [&](int64_t axis) {
        return axis >= shapes.first_channel_axis;
      });
  if (size == 1) return Binding{.value = stored, .memory = shapes.scalar};
  if (size == channels && along_channels)
    return Binding{.value = stored, .memory = shapes.per_channel};
  if (size == operand.type().size()) return Binding{.value = stored, .memory = shapes.whole};
  return std::nullopt;
}

}  // namespace

std::vector<const ir::Instruction*> EpilogueOps(const ir::Function& body) {
  std::vector<const ir::Instruction*> ops;
  for (const ir::Instruction& instruction : body.instructions()) {
    if (IsPointwise(instruction.op)) ops.push_back(&instruction);
  }
  return ops;
}

std::optional<Epilogue> DescribeEpilogue(const ir::Function& body, const EpilogueShapes& shapes) {
  Epilogue epilogue;
  dnnl::post_ops post_ops;
  const std::vector<const ir::Instruction*> ops = EpilogueOps(body);
  Value running = Anchor(body).result();
  for (size_t i = 0; i < ops.size(); running = ops[i++]->result()) {
    const auto& [op, operands] = std::tie(ops[i]->op, ops[i]->operands);
    const bool other_first = operands.front() != running;
    const Value other = other_first ? operands.front() : operands.back();
    const std::optional<double> constant = ConstantValue(other);
    if (operands.size() == 1 || constant) {
      const std::optional<Eltwise> eltwise =
          constant ? WithConstant(op, static_cast<float>(*constant), other_first) : Unary(op);
      if (!eltwise) return std::nullopt;
      post_ops.append_eltwise(eltwise->kind, eltwise->alpha, eltwise->beta);
      continue;
    }
    const std::optional<algorithm> binary = Binary(op, other_first);
    std::optional<Binding> binding = BindOperand(other, shapes);
    if (!binary || !binding) return std::nullopt;
    if (i == 0 && op == Op::kAdd && binding->memory == shapes.per_channel) {
      binding->argument = DNNL_ARG_BIAS;
      binding->memory = epilogue.bias = shapes.bias;
    } else {
      binding->argument = DNNL_ARG_ATTR_MULTIPLE_POST_OP(post_ops.len()) | DNNL_ARG_SRC_1;
      post_ops.append_binary(*binary, binding->memory);
    }
    epilogue.bindings.push_back(*binding);
  }
  epilogue.attributes.set_post_ops(post_ops);
  return epilogue;
}

}  // namespace kerf::runtime::onednn
