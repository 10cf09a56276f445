#include "kerf/tensor/all_reduce.h"

#include <fmt/format.h>

#include <atomic>

#include "kerf/tensor/gradient.h"
#include "kerf/tensor/ops.h"
#include "tensor/host_call.h"
#include "tensor/lazy.h"
#include "tensor/ranks.h"

namespace kerf {
namespace {

std::atomic<tensor::Ranks*> current_ranks = nullptr;

// The ranks are looked up as the program runs, so it may be traced before they have joined.
Tensor SumOverRanks(const Tensor& x) {
  const auto sum = [](std::span<const Array> operands) {
    Array total = operands[0].Clone();
    if (tensor::Ranks* ranks = tensor::Ranks::Current()) {
      ranks->StartSum(total, /*in_background=*/false);
      ranks->FinishSums();
    }
    return std::vector{total};
  };
  const Tensor wide = Cast(x, ComputedAs(x.dtype()));
  return Cast(
      tensor::HostCall("all_reduce", sum, {wide}, TensorSpec{wide.shape(), wide.dtype()})[0],
      x.dtype());
}

}  // namespace

tensor::Ranks* tensor::Ranks::Current() { return current_ranks; }
void tensor::Ranks::SetCurrent(Ranks* ranks) { current_ranks = ranks; }

Tensor AllReduce(const Tensor& x) {
  if (!IsFloat(x.dtype()))
    throw Error(fmt::format("AllReduce sums floats, but got {}. Cast it.", DTypeName(x.dtype())));
  return tensor::InTrace(
             [&] { return CustomGradient(SumOverRanks(StopGradient(x)), {x}, SumOverRanks); })
      .leaf();
}

}  // namespace kerf
