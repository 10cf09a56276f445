#include "training/feed.h"

#include <fmt/format.h>

#include <cstring>
#include <numeric>
#include <random>

#include "data/prefetcher.h"
#include "data/samples.h"
#include "formats/mapped_file.h"
#include "tensor/compiled.h"

namespace kerf::training {
namespace {

Arrays AsList(const Samples& samples) { return {samples.x, samples.y, samples.sample_weight}; }

Shape WithFirstAxis(Shape shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

Shard ShardOf(int64_t batch_size, const FeedOptions& options) {
  return options.sharded ? Shard::OfThisRank(batch_size) : Shard::Whole(batch_size);
}

// Which of a known number of samples make up each batch.
class Deal {
 public:
  Deal(int64_t samples, const FeedOptions& options) : samples_(samples), options_(options) {
    if (options.batch_size < 1) {
      throw Error(fmt::format("batch_size must be positive, not {}.", options.batch_size));
    }
  }

  int64_t steps() const { return (samples_ - 1) / options_.batch_size + 1; }
  Shard ShardAt(int64_t step) const {
    return ShardOf(std::min(options_.batch_size, samples_ - step * options_.batch_size), options_);
  }
  int64_t SampleAt(int64_t step, int64_t row_of_batch) const {
    const int64_t place = step * options_.batch_size + row_of_batch;
    return order_.empty() ? place : order_[place];
  }

  int64_t SampleIn(int64_t step, int64_t row_of_shard) const {
    return SampleAt(step, ShardAt(step).first + row_of_shard);
  }

  // A pass's order depends on no earlier pass, so that a run can be resumed.
  void Arrange(const Feed::Position& position) {
    const uint64_t seed = position.seed + static_cast<uint64_t>(position.pass);
    if (!options_.shuffle || std::exchange(seed_, seed) == seed) return;
    order_.resize(samples_);
    std::iota(order_.begin(), order_.end(), 0);
    std::shuffle(order_.begin(), order_.end(), std::mt19937_64(seed));
  }

 private:
  int64_t samples_;
  const FeedOptions& options_;
  std::optional<uint64_t> seed_;
  std::vector<int64_t> order_;  // Empty unless shuffled.
};

class ArrayFeed final : public Feed {
 public:
  ArrayFeed(const Samples& samples, FeedOptions options)
      : options_(std::move(options)), deal_(CountSamples(samples), options_) {
    const Arrays arrays = AsList(options_.transform ? options_.transform(samples) : samples);
    sources_ = arrays.Flatten();
    full_ = Describe(arrays, deal_.ShardAt(0));
    last_ = Describe(arrays, deal_.ShardAt(deal_.steps() - 1));
    gathers_ = options_.shuffle || std::ranges::any_of(sources_, formats::MappedFile::Behind);
    if (!gathers_) return;
    for (const Array& source : sources_) {
      const int64_t rows = std::max(full_.shard.rows, last_.shard.rows);
      buffers_.push_back(Array::Uninitialized(WithFirstAxis(source.shape(), rows), source.dtype()));
      files_.push_back(formats::MappedFile::Behind(source));
    }
  }

  std::optional<int64_t> steps() const override { return deal_.steps(); }
  std::optional<int64_t> SampleIn(int64_t row) const override {
    return deal_.SampleIn(position_.step, row);
  }
  std::vector<const FedBatch*> Foresee() override { return {&full_, &last_}; }

 private:
  FedBatch Describe(const Arrays& arrays, const Shard& shard) const {
    const auto spec = [&](const Array& array) {
      return TensorSpec{WithFirstAxis(array.shape(), shard.rows), array.dtype()};
    };
    return {arrays.Map(spec), std::vector<const void*>(sources_.size()), shard};
  }

  const FedBatch* Load() override {
    const int64_t step = position_.step;
    if (step >= deal_.steps()) return nullptr;
    deal_.Arrange(position_);
    FedBatch& batch = step + 1 < deal_.steps() ? full_ : last_;
    for (size_t i = 0; i < sources_.size(); ++i) {
      const size_t row_bytes = sources_[i].byte_size() / sources_[i].shape()[0];
      const auto source = [&](int64_t row) {
        return sources_[i].bytes() + deal_.SampleAt(step, batch.shard.first + row) * row_bytes;
      };
      batch.data[i] = gathers_ ? buffers_[i].bytes() : source(0);
      if (!gathers_) continue;
      if (files_[i] != nullptr) {
        rows_.resize(batch.shard.rows);
        for (int64_t row = 0; row < batch.shard.rows; ++row) rows_[row] = source(row);
        files_[i]->Gather(rows_, row_bytes, buffers_[i].bytes());
        continue;
      }
      for (int64_t row = 0; row < batch.shard.rows; ++row) {
        std::memcpy(buffers_[i].bytes() + row * row_bytes, source(row), row_bytes);
      }
    }
    return &batch;
  }

  FeedOptions options_;
  Deal deal_;
  std::vector<Array> sources_, buffers_;
  FedBatch full_, last_;
  // Whether batches are copied into the buffers. A step never reads a file that may be rewritten.
  bool gathers_;
  std::vector<const formats::MappedFile*> files_;  // Of each source, or null.
  std::vector<const std::byte*> rows_;
};

// Batches that the user's code makes. Each pass has a prefetcher of its own, so nothing runs ahead
// into the next epoch while callbacks are at the end of this one.
class LoadingFeed : public Feed {
 protected:
  using Maker = std::function<std::optional<FedBatch>()>;

  LoadingFeed(const Data& data, FeedOptions options)
      : options_(std::move(options)), depth_(data.options.prefetch) {
    if (depth_ < 0) throw Error(fmt::format("prefetch cannot be {}.", depth_));
  }

  // Makes the batches from the current position to the end of its pass.
  virtual Maker RestOfPass() = 0;
  // Subclasses call it before their members go, since the maker uses those.
  void StopPrefetching() { prefetcher_.reset(); }

  FedBatch Prepare(Samples samples, const Shard& shard) const {
    if (options_.transform) samples = options_.transform(std::move(samples));
    if (depth_ > 0) {
      // The user may fill the same arrays again for the next batch.
      for (Arrays* arrays : {&samples.x, &samples.y, &samples.sample_weight}) {
        *arrays = arrays->Map([](const Array& array) { return array.Clone(); });
      }
    }
    const Arrays arrays = AsList(samples);
    FedBatch batch = {tensor::SpecsOf(arrays), {}, shard, std::move(samples)};
    arrays.ForEach([&](const Array& array) { batch.data.push_back(array.bytes()); });
    return batch;
  }

  FeedOptions options_;

 private:
  std::vector<const FedBatch*> Foresee() override {
    if (Peek() == nullptr) throw Error("The generator ended before it gave a batch.");
    return {Peek()};
  }

  const FedBatch* Load() override {
    if (!prefetcher_) prefetcher_.emplace(RestOfPass(), depth_);
    batch_ = prefetcher_->Next();
    if (!batch_) prefetcher_.reset();
    return batch_ ? &*batch_ : nullptr;
  }

  int64_t depth_;
  std::optional<FedBatch> batch_;
  std::optional<Prefetcher<FedBatch>> prefetcher_;
};

class DatasetFeed final : public LoadingFeed {
 public:
  DatasetFeed(const Data& data, std::shared_ptr<Dataset> dataset, FeedOptions options)
      : LoadingFeed(data, std::move(options)),
        dataset_(std::move(dataset)),
        deal_(dataset_->size(), options_) {
    if (dataset_->size() < 1) throw Error("The dataset has no samples.");
  }
  ~DatasetFeed() override { StopPrefetching(); }

  std::optional<int64_t> steps() const override { return deal_.steps(); }
  std::optional<int64_t> SampleIn(int64_t row) const override {
    return deal_.SampleIn(position_.step, row);
  }
  void Seek(const Position& position) override {
    StopPrefetching();
    Feed::Seek(position);
  }

 private:
  Maker RestOfPass() override {
    deal_.Arrange(position_);
    return [this, step = position_.step]() mutable -> std::optional<FedBatch> {
      return step < deal_.steps() ? std::optional(Get(step++)) : std::nullopt;
    };
  }

  FedBatch Get(int64_t step) const {
    const Shard shard = deal_.ShardAt(step);
    std::vector<int64_t> indices(shard.rows);
    for (int64_t row = 0; row < shard.rows; ++row) {
      indices[row] = deal_.SampleAt(step, shard.first + row);
    }
    Samples samples = dataset_->Get(indices);
    if (const int64_t count = CountSamples(samples); count != shard.rows) {
      throw Error(fmt::format("The dataset gave {} samples for {} indices.", count, shard.rows));
    }
    return Prepare(std::move(samples), shard);
  }

  std::shared_ptr<Dataset> dataset_;
  Deal deal_;
};

class GeneratorFeed final : public LoadingFeed {
 public:
  GeneratorFeed(const Data& data, std::shared_ptr<Generator> generator, FeedOptions options)
      : LoadingFeed(data, std::move(options)), generator_(std::move(generator)) {}
  ~GeneratorFeed() override { StopPrefetching(); }

  std::optional<int64_t> steps() const override { return std::nullopt; }
  void Seek(const Position& position) override {
    while (position_.step < position.step && Peek() != nullptr) Advance();
  }

 private:
  Maker RestOfPass() override {
    return [this]() -> std::optional<FedBatch> {
      const std::optional<Samples> samples = (*generator_)();
      if (!samples) return std::nullopt;
      const Shard shard = ShardOf(CountSamples(*samples), options_);
      FedBatch batch =
          Prepare(SliceSamples(*samples, shard.first, shard.first + shard.rows), shard);
      if (shard.is_shared) batch.checksum = Checksum(AsList(*samples));
      return batch;
    };
  }

  std::shared_ptr<Generator> generator_;
};

}  // namespace

std::unique_ptr<Feed> Feed::Open(const Data& data, FeedOptions options) {
  if (const auto* samples = std::get_if<Samples>(&data.source)) {
    return std::make_unique<ArrayFeed>(*samples, std::move(options));
  }
  if (const auto* dataset = std::get_if<std::shared_ptr<Dataset>>(&data.source);
      dataset != nullptr && *dataset) {
    return std::make_unique<DatasetFeed>(data, *dataset, std::move(options));
  }
  if (const auto* generator = std::get_if<std::shared_ptr<Generator>>(&data.source);
      generator != nullptr && *generator && **generator) {
    return std::make_unique<GeneratorFeed>(data, *generator, std::move(options));
  }
  throw Error("There is no data.");
}

const FedBatch* Feed::Peek() {
  if (!current_) current_ = Load();
  return *current_;
}

void Feed::Advance() {
  if (Peek() != nullptr) {
    ++position_.step;
  } else {
    position_ = {position_.seed, position_.pass + 1, 0};
  }
  current_.reset();
}

void Feed::Seek(const Position& position) {
  position_ = position;
  current_.reset();
}

}  // namespace kerf::training
