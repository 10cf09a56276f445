#include "ir/cost.h"

namespace kerf::ir {
namespace {

// Each element of the convolution's output takes the kernel's weights for its channel.
int64_t OfConvolution(Value output, Value kernel) {
  const int64_t channels = output.shape().back();
  return channels == 0 ? 0 : output.type().size() / channels * kernel.type().size();
}

}  // namespace

int64_t Multiplications(const Instruction& instruction) {
  const std::vector<Value>& in = instruction.operands;
  constexpr int64_t kWinogradTaps = 9;
  switch (instruction.op) {
    case Op::kDot:
      return instruction.result().type().size() *
             ElementCount(Pick(in[0].shape(), instruction.attributes.lhs_contract));
    case Op::kConv:
      return OfConvolution(instruction.result(), in[1]);
    case Op::kConvInputGrad:
      return OfConvolution(in[0], in[1]);
    case Op::kConvKernelGrad:
      return OfConvolution(in[1], instruction.result());
    case Op::kWinogradConv:
      return instruction.result().type().size() * kWinogradTaps * in[0].shape().back();
    case Op::kScan:
      return instruction.attributes.length * Multiplications(*instruction.body);
    case Op::kFusion:
      return Multiplications(*instruction.body);
    default:
      return 0;
  }
}

int64_t Multiplications(const Function& function) {
  int64_t count = 0;
  for (const Instruction& instruction : function.instructions()) {
    count += Multiplications(instruction);
  }
  return count;
}

}  // namespace kerf::ir
