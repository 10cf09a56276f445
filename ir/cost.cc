#include "ir/cost.h"

#include <algorithm>

#include "ir/ops/definition.h"
#include "ir/rewriter.h"

namespace kerf::ir {
namespace {

// The sizes of a convolution, whichever of its three ops.
struct Convolution {
  Convolution(const Instruction& op, const Machine& machine)
      : machine(machine),
        is_gradient(op.op == Op::kConvKernelGrad),
        image((is_gradient ? op.operands[1] : op.result()).bounds()),
        inputs(op.operands[0].bounds().back()),
        outputs(std::max(image.back(), machine.costs.fewest_winograd_channels)) {}

  // A weight that is used only a few times takes longer to fetch than to multiply.
  double Products(int64_t uses, int64_t taps) const {
    const int64_t weights = taps * inputs * outputs;
    const auto lanes = static_cast<double>(machine.Lanes(DType::kFloat32));
    const double fetching = machine.Fits(weights * int64_t{sizeof(float)})
                                ? machine.costs.cached_weight_cost
                                : machine.costs.distant_weight_cost * lanes;
    return static_cast<double>(weights) *
           std::max(static_cast<double>(uses), is_gradient ? 0 : fetching);
  }

  const Machine& machine;
  bool is_gradient;
  const Shape image;  // Of the output.
  int64_t inputs, outputs;
};

}  // namespace

int64_t Multiplications(const Instruction& instruction) {
  const auto count = Definition(instruction.op).multiplications;
  return count != nullptr ? count(instruction) : 0;
}

int64_t Multiplications(const Function& function) {
  int64_t count = 0;
  for (const Instruction& instruction : function.instructions()) {
    count += Multiplications(instruction);
  }
  return count;
}

int64_t BytesMoved(const Function& body) {
  const Uses uses(body);
  // Of a tensor that is indexed, only the elements that are picked count.
  const auto touched = [&](Value x, const Instruction* op) {
    const bool updates = Has(op->op, kUpdatesFirstOperand);
    const bool picks = updates || op->op == Op::kGather || op->op == Op::kDynamicSlice;
    if (!picks || op->operands[0] != x) return x.type().bytes();
    return (updates ? op->operands[1] : op->result()).type().bytes();
  };
  int64_t bytes = 0;
  for (const Parameter& parameter : body.parameters()) {
    int64_t read = 0;
    for (const Instruction* user : uses.of(parameter.value)) read += touched(parameter.value, user);
    bytes += std::min(read, parameter.value.type().bytes());
  }
  for (const Value result : body.results()) bytes += result.type().bytes();
  return bytes;
}

double WinogradWork(const Instruction& op, int64_t side, bool fixed, const Machine& machine) {
  const CostModel& costs = machine.costs;
  const Convolution conv(op, machine);
  const int64_t tiles =
      conv.image[0] * CeilDivide(conv.image[1], side) * CeilDivide(conv.image[2], side);
  const int64_t points = (side + 2) * (side + 2);
  const int64_t channels = std::max(conv.inputs, costs.fewest_winograd_channels) + conv.outputs;
  const int64_t weights = fixed ? 0 : points * conv.inputs * conv.outputs;
  return conv.Products(tiles, points) +
         costs.image_transform_cost * static_cast<double>(tiles * points * channels) +
         costs.weight_transform_cost * static_cast<double>(weights);
}

bool WinogradApplies(const Instruction& op) {
  if (op.op != Op::kConv && op.op != Op::kConvKernelGrad) return false;
  const Shape& kernel = (op.op == Op::kConv ? op.operands[1] : op.result()).shape();
  const Dims ones = {1, 1};
  return op.as<Window>().strides == ones && op.as<Window>().dilations == ones &&
         kernel.size() == 4 && kernel[0] == 3 && kernel[1] == 3 &&
         op.result().dtype() == DType::kFloat32 && op.operands[0].dtype() == DType::kFloat32 &&
         !Contains(ToShape(op.as<Window>().low), kNone);
}

std::optional<WinogradChoice> CheapestWinograd(const Instruction& op, bool fixed,
                                               const Machine& machine) {
  if (!WinogradApplies(op)) return std::nullopt;
  const Convolution conv(op, machine);
  const double direct = conv.Products(conv.image[0] * conv.image[1] * conv.image[2], 9);
  std::optional<WinogradChoice> cheapest;
  for (const int64_t side : {2, 4}) {
    const double share = WinogradWork(op, side, fixed, machine) / direct;
    if (share < (cheapest ? cheapest->share : machine.costs.winograd_margin))
      cheapest = {side, share};
  }
  return cheapest;
}

}  // namespace kerf::ir
