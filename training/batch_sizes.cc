#include "training/batch_sizes.h"

#include <algorithm>
#include <bit>

#include "export/library.h"

namespace kerf::training {
namespace {

// Enough for the last batches of a few data sets.
constexpr size_t kWholeShapes = 8;
constexpr size_t kMostVerdicts = 4096;

bool IsSeparable(const TensorSpecs& batch, const BatchSizes::Tracer& trace) try {
  aot::CheckSamplesAreIndependent([&](int64_t rows) {
    const tensor::TracedFunction traced = trace(WithRows(batch, rows));
    return aot::ExportedStep{traced.function, traced.variables, rows};
  });
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

bool BatchSizes::RunsInPieces(const TensorSpecs& batch, int64_t rows, const Tracer& trace) {
  if (std::has_single_bit(static_cast<uint64_t>(rows))) return false;
  std::unique_lock lock(mutex_);
  if (std::ranges::find(whole_, batch) != whole_.end()) return false;
  if (whole_.size() < kWholeShapes) {
    whole_.push_back(batch);
    return false;
  }
  std::vector<Shape> sample;
  batch.ForEach([&](const TensorSpec& spec) {
    sample.emplace_back(spec.shape.begin() + 1, spec.shape.end());
  });
  if (const auto known = is_separable_.find(sample); known != is_separable_.end()) {
    return known->second;
  }
  lock.unlock();
  const bool is_separable = IsSeparable(batch, trace);
  lock.lock();
  if (is_separable_.size() == kMostVerdicts) is_separable_.clear();
  return is_separable_[sample] = is_separable;
}

void BatchSizes::Clear() {
  const std::lock_guard lock(mutex_);
  whole_.clear();
  is_separable_.clear();
}

TensorSpecs WithRows(const TensorSpecs& batch, int64_t rows) {
  return batch.Map([&](TensorSpec spec) {
    spec.shape[0] = rows;
    return spec;
  });
}

}  // namespace kerf::training
