#include "tensor/size_history.h"

#include <algorithm>
#include <bit>

namespace kerf::tensor {
namespace {

// A bound costs no memory, but kernels are planned for it, and so it stays near the sizes that
// come.
constexpr int64_t kLeastBatchBound = 64, kLeastBound = 256, kHeadroom = 2;

int64_t BoundFor(int64_t largest, int64_t least) {
  if (kHeadroom * largest <= least) return least;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(kHeadroom * largest)));
}

}  // namespace

void SizeHistory::Add(const TensorSpecs& inputs) {
  for (size_t i = 0; const TensorSpec& input : inputs.Flatten()) {
    if (i == first_.size()) largest_.push_back(first_.emplace_back(input.shape));
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis] != first_[i][axis]) varied_.emplace(i, axis);
      largest_[i][axis] = std::max(largest_[i][axis], input.shape[axis]);
    }
    ++i;
  }
}

std::optional<InputSizes> SizeHistory::Choose(const TensorSpecs& inputs) const {
  // Height and width share a bound, so that they do not outgrow theirs by turns.
  int64_t longest = 0;
  for (const auto& [i, axis] : varied_)
    longest = std::max(longest, axis > 0 ? largest_[i][axis] : 0);
  InputSizes all;
  bool has_free = false;
  for (size_t i = 0; const TensorSpec& input : inputs.Flatten()) {
    // An empty tensor may broadcast, index and reduce by other rules.
    if (ElementCount(input.shape) == 0) return std::nullopt;
    ir::Sizes& sizes = all.emplace_back(ir::ToSizes(input.shape));
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const int64_t declared = axis < declared_.size() ? declared_[axis] : 0;
      const bool is_declared = input.shape[axis] <= declared;
      if (fixed_.contains({i, axis}) || !(is_declared || varied_.contains({i, axis}))) continue;
      const int64_t bound =
          axis == 0 ? BoundFor(largest_[i][0], kLeastBatchBound) : BoundFor(longest, kLeastBound);
      sizes[axis] = SymbolFor(i, axis, is_declared ? declared : bound);
      has_free = true;
    }
    ++i;
  }
  return has_free ? std::optional(all) : std::nullopt;
}

// A size of 1 may have been fixed only because it broadcasts.
void SizeHistory::Learn(const TensorSpecs& inputs, const FreeTrace& trace) {
  for (size_t i = 0; const TensorSpec& input : inputs.Flatten()) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis] > 1 &&
          trace.fixed.contains(SymbolFor(i, axis, 0).symbol().value_or("")))
        fixed_.emplace(i, axis);
    }
    ++i;
  }
}

}  // namespace kerf::tensor
