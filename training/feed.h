// Deals any kind of Data out in batches, in an order that a seed and a position decide.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "kerf/data/data.h"
#include "training/distributed/shard.h"

namespace kerf::training {

// A batch, or this rank's part of one, as a compiled step takes it.
struct FedBatch {
  TensorSpecs specs;  // A list of three: x, y and the sample weights.
  std::vector<const void*> data;
  Shard shard;
  // For a batch that was loaded, and so has not been checked yet.
  std::optional<Samples> loaded;
  // Of a generator's whole batch, when ranks share it.
  std::optional<uint32_t> checksum;
};

struct FeedOptions {
  int64_t batch_size = 32;
  bool shuffle = false;
  // Deals out this rank's part of each batch.
  bool sharded = false;
  // Applied to all the arrays at once, or else to each batch.
  std::function<Samples(Samples)> transform;
};

class Feed {
 public:
  struct Position {
    uint64_t seed = 0;
    int64_t pass = 0;
    int64_t step = 0;
  };

  static std::unique_ptr<Feed> Open(const Data& data, FeedOptions options);
  virtual ~Feed() = default;

  // The batches in a pass. A generator's are not known.
  virtual std::optional<int64_t> steps() const = 0;
  // Each shape of batch that is known to come, for compiling ahead.
  virtual std::vector<const FedBatch*> Foresee() = 0;

  // The current batch, or null at the end of a pass. Arrays allocate nothing for it.
  const FedBatch* Peek();
  // Moves to the next batch, or from the end of a pass to the next pass.
  void Advance();

  // Which of the data's samples is in a row of the current batch. A generator's have no numbers.
  virtual std::optional<int64_t> SampleIn(int64_t /*row*/) const { return std::nullopt; }

  const Position& position() const { return position_; }
  // A generator cannot go back. It goes forward within its current pass by dropping batches.
  virtual void Seek(const Position& position);

 protected:
  virtual const FedBatch* Load() = 0;

  Position position_;

 private:
  std::optional<const FedBatch*> current_;
};

}  // namespace kerf::training
