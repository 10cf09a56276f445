#include "training/distributed/shard.h"

#include <algorithm>
#include <memory>

#include "kerf/graph/module.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/ops.h"
#include "tensor/compiled.h"
#include "tensor/host_call.h"
#include "tensor/ranks.h"

namespace kerf::training {
namespace {

// Large enough that latency is a small part of its time on any network, and small enough that most
// models have several.
constexpr size_t kBucketBytes = 1 << 20;

const ShardedStep* CurrentStep() {
  return static_cast<const ShardedStep*>(graph::WholeBatch::Current());
}

// Tensors of one type that travel in one message.
class Bucket {
 public:
  bool Takes(const Tensor& tensor) const {
    return parts_.empty() ||
           (tensor.dtype() == parts_[0].dtype() && size_ * ByteSize(tensor.dtype()) < kBucketBytes);
  }
  void Add(const Tensor& tensor, double factor) {
    parts_.push_back(tensor);
    factors_.push_back(factor);
    size_ += ElementCount(tensor.shape());
  }

  // Returns a token. Taking the previous bucket's keeps the messages in order.
  Tensor Start(const Tensor& token, bool in_background) {
    *buffer_ = Array::Uninitialized({size_}, parts_[0].dtype());
    const auto start = [buffer = buffer_, factors = factors_, in_background,
                        token = Array::Zeros({})](std::span<const Array> parts) {
      if (buffer->dtype() == DType::kFloat64) {
        Pack(parts, factors, buffer->data<double>());
      } else {
        Pack(parts, factors, buffer->data<float>());
      }
      tensor::Ranks::Current()->StartSum(*buffer, in_background);
      return std::vector{token};
    };
    std::vector<Tensor> operands = parts_;
    operands.push_back(token);
    return tensor::HostCall("start_all_reduce", start, operands, TensorSpec())[0];
  }

  std::vector<Tensor> Finish(const Tensor& token) const {
    std::vector<Array> sums;
    for (int64_t first = 0; const Tensor& part : parts_) {
      const int64_t size = ElementCount(part.shape());
      sums.push_back(buffer_->Rows(first, first + size).Reshape(part.shape()));
      first += size;
    }
    const auto finish = [sums](std::span<const Array> /*token*/) {
      tensor::Ranks::Current()->FinishSums();
      return sums;
    };
    return tensor::HostCall("finish_all_reduce", finish, {token}, tensor::SpecsOf(parts_));
  }

 private:
  template <typename T>
  static void Pack(std::span<const Array> parts, const std::vector<double>& factors, T* next) {
    for (size_t i = 0; i < factors.size(); ++i) {
      const auto scale = [factor = static_cast<T>(factors[i])](T x) { return x * factor; };
      // An idle rank's numbers may be NaN.
      next = factors[i] == 0 ? std::fill_n(next, parts[i].size(), T{0})
                             : std::ranges::transform(parts[i].values<T>(), next, scale).out;
    }
  }

  std::vector<Tensor> parts_;
  std::vector<double> factors_;
  int64_t size_ = 0;
  std::shared_ptr<Array> buffer_ = std::make_shared<Array>();
};

// Each tensor times its factor, summed over the ranks.
std::vector<Tensor> AllReduce(const std::vector<Tensor>& tensors,
                              const std::vector<double>& factors) {
  const NameScope scope("all_reduce");
  std::vector<Bucket> buckets;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor part = Cast(tensors[i], ComputedAs(tensors[i].dtype()));
    if (buckets.empty() || !buckets.back().Takes(part)) buckets.emplace_back();
    buckets.back().Add(part, factors[i]);
  }
  Tensor token = Zeros({});
  for (Bucket& bucket : buckets) token = bucket.Start(token, &bucket != &buckets.back());
  std::vector<Tensor> sums;
  for (const Bucket& bucket : buckets) {
    for (const Tensor& sum : bucket.Finish(token))
      sums.push_back(Cast(sum, tensors[sums.size()].dtype()));
  }
  return sums;
}

double RowsOverBatch(const Shard& shard) {
  return static_cast<double>(shard.rows) / static_cast<double>(shard.batch_size);
}

}  // namespace

Shard Shard::OfThisRank(int64_t batch_size) {
  const tensor::Ranks* ranks = tensor::Ranks::Current();
  if (ranks == nullptr) return Whole(batch_size);
  const int64_t first = batch_size * ranks->rank() / ranks->count();
  const int64_t rows = batch_size * (ranks->rank() + 1) / ranks->count() - first;
  return {first, std::max<int64_t>(rows, 1), batch_size, true, rows == 0};
}

// Every rank's loss depends on the total, each with its share. This rank's gradients are weighted
// by its own share later, so that is divided out here.
Tensor ShardedStep::Total(const Tensor& sum) const {
  const Tensor total = AllReduce({StopGradient(sum)}, {shard_.is_idle ? 0.0 : 1.0})[0];
  return CustomGradient(
      total, {sum}, [&](const Tensor& dy) { return AllReduce({dy}, {share()})[0] * Multiple(); });
}

double ShardedStep::Multiple() const { return 1 / RowsOverBatch(shard_); }

double ShardedStep::share() const { return shard_.is_idle ? 0 : RowsOverBatch(shard_); }

Tensor ShardedStep::ScaleSum(const Tensor& sum) {
  const ShardedStep* current = CurrentStep();
  return current == nullptr ? sum : sum / RowsOverBatch(current->shard_);
}

Tensor ShardedStep::ScaleCount(const Tensor& count) {
  const ShardedStep* current = CurrentStep();
  if (current == nullptr) return count;
  const Shard& shard = current->shard_;
  return AllReduce({StopGradient(count)}, {shard.is_idle ? 0.0 : 1.0})[0] * RowsOverBatch(shard);
}

std::vector<Tensor> ShardedStep::AverageGradients(std::vector<Tensor> gradients) {
  const ShardedStep* current = CurrentStep();
  if (current == nullptr) return gradients;
  std::ranges::reverse(gradients);
  gradients = AllReduce(gradients, std::vector(gradients.size(), current->share()));
  std::ranges::reverse(gradients);
  return gradients;
}

void ShardedStep::Combine(const std::vector<Variable>& totals, const std::vector<Tensor>& before,
                          const std::vector<Variable>& statistics) const {
  std::vector<Tensor> parts(totals.begin(), totals.end());
  parts.insert(parts.end(), statistics.begin(), statistics.end());
  std::vector<double> factors(totals.size(), shard_.is_idle ? 0 : 1);
  factors.resize(parts.size(), share());
  const std::vector<Tensor> sums = AllReduce(parts, factors);
  for (size_t i = 0; i < totals.size(); ++i) totals[i].Assign(before[i] + sums[i]);
  for (size_t i = 0; i < statistics.size(); ++i) statistics[i].Assign(sums[totals.size() + i]);
}

}  // namespace kerf::training
