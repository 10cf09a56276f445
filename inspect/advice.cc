#include "inspect/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/wording.h"
#include "ir/buffer.h"
#include "ir/cost.h"

namespace kerf::inspect {
namespace {

// Shares of the whole time, below which a change could not gain much.
constexpr double kLargePart = 0.3, kNoticeablePart = 0.05;
constexpr double kWellFilled = 0.85;  // Of a layer's vectors.
constexpr double kShortKernelMilliseconds = 0.002;

}  // namespace

const ir::Instruction* ProductIn(const ir::Instruction& launch) {
  if (launch.op != ir::Op::kFusion) return nullptr;
  for (const ir::Instruction& op : launch.body().instructions()) {
    if (IsAnchor(op.op) && Multiplications(op) > 0) return &op;
  }
  return nullptr;
}

int64_t WeightBytes(const std::vector<ir::Value>& values) {
  int64_t bytes = 0;
  for (const ir::Value x : values) {
    const ir::Parameter* const parameter = ParameterBehind(x);
    if (parameter ? parameter->is_variable : BufferOf(x).producer()->op == ir::Op::kPrepare)
      bytes += x.type().bytes();
  }
  return bytes;
}

std::vector<std::string> Advise(const Profile& profile, const ir::Function& planned,
                                const ir::Machine& machine, bool trains) {
  const int64_t lanes = machine.Lanes(DType::kFloat32);
  // Shares of the time. The first three are of float32 products.
  double computing = 0, fetching = 0, fetching_weights = 0, updating = 0;
  std::map<std::string, int64_t> widths;  // By layer, where the user can choose them.
  std::string last;
  for (size_t i = 0; const ir::Instruction* launch : ir::AllLaunches(planned)) {
    const Profile::Kernel& kernel = profile.kernels[i++];
    const double share = kernel.cost.milliseconds / profile.milliseconds;
    if (kernel.phase == "update") updating += share;
    const ir::Instruction* product = ProductIn(*launch);
    if (product == nullptr || product->result().rank() == 0) continue;
    const bool is_grouped =
        product->op == ir::Op::kConv && product->operands[1].rank() > product->operands[0].rank();
    if (kernel.phase == "forward")
      widths[last = kernel.layer] = is_grouped ? 0 : product->result().shape().back();
    if (product->operands[0].dtype() != DType::kFloat32) continue;
    (kernel.cost.is_memory_bound() ? fetching : computing) += share;
    if (kernel.cost.is_memory_bound() &&
        2 * WeightBytes(launch->operands) > BytesMoved(launch->body()))
      fetching_weights += share;
  }
  widths.erase(last);  // The task decides how wide the output is.

  std::vector<std::string> advice;
  if (!trains && computing + fetching > kLargePart) {
    advice.push_back(fmt::format(
        "int8, from {}. Dense layers and convolutions in float32 take {:.0f}% of the time. It has "
        "a quarter of their bytes{}.",
        ForInterface("`kerf quantize`", "kerf.quantize", "kerf::Quantize"),
        100 * (computing + fetching),
        machine.narrow.byte_dot ? ", and this processor multiplies four at a time" : ""));
  }
  if (trains && computing > kLargePart && machine.narrow.bfloat16_dot) {
    advice.push_back(fmt::format(
        "bfloat16, with {}. Products in float32 take {:.0f}% of the time, and this processor has "
        "instructions for it.",
        ForInterface("--precision bf16", "precision=\"bf16\"", ".precision = DType::kBFloat16"),
        100 * computing));
  }
  if (fetching_weights + updating > kLargePart) {
    advice.push_back(fmt::format(
        "A larger batch. {:.0f}% of the time goes into {} weights, which is done once "
        "for all of its samples.",
        100 * (fetching_weights + updating), trains ? "reading and updating" : "reading"));
  } else if (profile.milliseconds <
             kShortKernelMilliseconds * static_cast<double>(profile.kernels.size())) {
    advice.emplace_back(
        "A larger batch. The kernels are so short that starting them takes much of the time.");
  }
  for (const Profile::Layer& layer : profile.layers) {
    const int64_t width = widths[layer.name], wider = ir::CeilDivide(width, lanes) * lanes;
    if (width < lanes || layer.cost.milliseconds < kNoticeablePart * profile.milliseconds ||
        static_cast<double>(width) > kWellFilled * static_cast<double>(wider))
      continue;
    advice.push_back(
        fmt::format("A rounder width for {:?}. It has {} units or filters, and a vector holds {}: "
                    "{} would be faster, and {} no slower.",
                    layer.name, width, lanes, wider - lanes, wider));
  }
  return advice;
}

}  // namespace kerf::inspect
