#include "training/pass.h"

#include <fmt/format.h>

#include <set>
#include <typeinfo>

#include "data/samples.h"
#include "runtime/compile.h"
#include "tensor/ranks.h"

namespace kerf::training {
namespace {

// One output's batches, end to end.
class Joined {
 public:
  // Room for `batches` of this size is made at once, if their number is known.
  void* Extend(const TensorSpec& batch, std::optional<int64_t> batches) {
    if (!spec_) {
      spec_ = batch;
    } else if (batch.shape.empty() || batch.shape.size() != spec_->shape.size() ||
               batch.dtype != spec_->dtype ||
               !std::equal(batch.shape.begin() + 1, batch.shape.end(), spec_->shape.begin() + 1)) {
      throw Error(fmt::format(
          "An output of shape {} cannot be joined to earlier ones of shape {} along an axis of "
          "samples. Put all the samples in one batch, or use PredictOnBatch.",
          ShapeToString(batch.shape), ShapeToString(spec_->shape)));
    } else {
      spec_->shape[0] += batch.shape[0];
    }
    const auto bytes = static_cast<int64_t>(ElementCount(batch.shape) * ByteSize(batch.dtype));
    if (used_ + bytes > memory_.size()) {
      const int64_t wanted = used_ == 0 ? bytes * batches.value_or(1) : 2 * (used_ + bytes);
      Array larger = Array::Uninitialized({wanted}, DType::kUInt8);
      std::copy_n(memory_.bytes(), used_, larger.bytes());
      memory_ = larger;
    }
    return memory_.bytes() + std::exchange(used_, used_ + bytes);
  }

  void Add(const Array& batch, std::optional<int64_t> batches) {
    void* const place = Extend({batch.shape(), batch.dtype()}, batches);
    std::copy_n(batch.bytes(), batch.byte_size(), static_cast<std::byte*>(place));
    if (batch.dtype() == DType::kString) strings_.push_back(batch);
  }

  Array Take() {
    const Array all = Array::Borrow(spec_->shape, spec_->dtype, memory_.bytes(),
                                    std::make_shared<Array>(memory_));
    return strings_.empty() ? all : all.Clone();
  }

 private:
  std::optional<TensorSpec> spec_;
  Array memory_;
  int64_t used_ = 0;
  std::vector<Array> strings_;  // They hold the bytes that the elements point to.
};

void RefuseList(const TensorSpecs& x, const Model& model) {
  if (x.is_map()) return;
  throw Error(fmt::format(
      "Model \"{}\" takes its inputs by the keys {}. A list could be in that order or sorted, so "
      "give the arrays by key.",
      model.name(), Config(model.names.input_keys).ToJson()));
}

FeedOptions ForFeed(Trainer& trainer, Mode mode, const PassOptions& options) {
  FeedOptions feed = {options.batch_size, options.shuffle, mode != Mode::kPredict};
  if (mode == Mode::kPredict) {
    feed.transform = [](const Samples& samples) { return Samples{samples.x}; };
  } else if (!options.class_weight.empty()) {
    feed.transform = [weights = options.class_weight,
                      is_sparse = trainer.objective().IsSparse()](Samples samples) {
      return WithClassWeights(std::move(samples), weights, is_sparse);
    };
  }
  return feed;
}

}  // namespace

Pass::Pass(Trainer& trainer, Mode mode, const Data& data, const PassOptions& options)
    : trainer_(trainer), mode_(mode), feed_(Feed::Open(data, ForFeed(trainer, mode, options))) {
  const std::vector<const FedBatch*> batches = feed_->Foresee();
  first_batch_ = batches[0]->specs;
  const bool is_uniform = std::holds_alternative<Samples>(data.source);
  full_batches_ =
      is_uniform ? feed_->steps().value_or(1) * std::clamp<int64_t>(options.epochs, 1, INT16_MAX)
                 : 1;
  if (!trainer.model().names.input_keys.empty()) RefuseList(first_batch_.at(0), trainer.model());
  if (mode == Mode::kPredict) return;
  keeps_objective_ = trainer.in_use;
  for (const FedBatch* batch : batches) ProgramFor(*batch);
  CheckLoaded(*batches[0]);
  const auto* samples = std::get_if<Samples>(&data.source);
  if (samples != nullptr) trainer.objective().CheckTargets(samples->y);
}

const tensor::Compiled& Pass::ProgramFor(const FedBatch& batch) {
  const auto fits = [&](const Variant& variant) {
    return variant.program && variant.shard == batch.shard &&
           variant.program->inputs() == batch.specs;
  };
  if (fits(latest_)) return *latest_.program;
  std::swap(latest_, previous_);
  if (!fits(latest_)) {
    const int64_t calls = batch.specs == first_batch_ ? full_batches_ : 1;
    latest_ = {batch.shard, trainer_.ProgramFor(mode_, batch.specs, batch.shard, calls)};
  }
  return *latest_.program;
}

void Pass::CheckLoaded(const FedBatch& batch) const {
  if (!batch.loaded) return;
  if (batch.checksum) {
    Identity identity;
    identity.AddConfig(fmt::format("generator's batch {}", feed_->position().step),
                       *batch.checksum);
    CheckRanksAgree(identity);
  }
  try {
    trainer_.objective().CheckTargets(batch.loaded->y);
  } catch (const Error& cause) {
    throw Error(fmt::format("Batch {} is unusable. {}", feed_->position().step, cause.what()));
  }
}

void Pass::Step() {
  const FedBatch& batch = *feed_->Peek();
  const tensor::Compiled& program = ProgramFor(batch);
  CheckLoaded(batch);
  try {
    program.Run(batch.data, {});
  } catch (const Error& cause) {
    Locate(cause);
  }
  feed_->Advance();
}

void Pass::Locate(const Error& cause) const {
  const std::optional<int64_t> row = runtime::TakeFaultySample();
  if (!trainer_.model().runtime_options().check_finite || typeid(cause) != typeid(Error)) throw;
  const std::optional<int64_t> sample = row ? feed_->SampleIn(*row) : std::nullopt;
  const bool trains = mode_ == Mode::kTrain;
  throw Error(fmt::format(
      "{} {} fails{}. {}", trains ? "Training step" : "Batch",
      1 + (trains ? trainer_.model().optimizer()->steps() : feed_->position().step),
      sample ? fmt::format(" on the sample at index {} of the data", *sample) : "", cause.what()));
}

void Pass::Rewind(std::optional<int64_t> steps) {
  if (steps.value_or(1) < 1) throw Error(fmt::format("Cannot take {} steps.", *steps));
  if (feed_->position().step > 0) feed_->Seek({});
  if (feed_->Peek() == nullptr) feed_->Advance();
  if (feed_->Peek() == nullptr) {
    throw Error("The generator gave no more batches. It must begin again after each end.");
  }
}

bool Pass::Continues(int64_t step, std::optional<int64_t> steps) {
  return step != steps && feed_->Peek() != nullptr;
}

Logs Pass::Test(std::optional<int64_t> steps, const CallbackList& callbacks,
                const std::function<void()>& after_step) {
  Rewind(steps);
  callbacks.Call(&Callback::OnTestBegin);
  trainer_.objective().Reset();
  for (int64_t step = 0; Continues(step, steps); ++step) {
    callbacks.Call(&Callback::OnTestBatchBegin, step);
    Step();
    callbacks.Call(&Callback::OnTestBatchEnd, step);
    if (after_step) after_step();
  }
  Logs logs = trainer_.objective().Read();
  callbacks.Call(&Callback::OnTestEnd, logs);
  return logs;
}

Arrays Pass::Predict(std::optional<int64_t> steps, const CallbackList& callbacks) {
  Rewind(steps);
  std::optional<int64_t> batches = feed_->steps();
  if (batches && steps) batches = std::min(*batches, *steps);
  TensorSpecs structure;
  std::vector<Joined> results;
  std::vector<void*> places;
  bool gives_strings = false;
  const auto predict = [&](const FedBatch& batch) {
    const tensor::Compiled& program = ProgramFor(batch);
    if (results.empty()) {
      structure = program.outputs();
      results.resize(structure.Flatten().size());
      structure.ForEach([&](const TensorSpec& y) { gives_strings |= y.dtype == DType::kString; });
    }
    if (!program.knows_outputs() || gives_strings) {
      for (size_t i = 0; const Array& output : program.Compute(batch.data).Flatten())
        results.at(i++).Add(output, batches);

      return;
    }
    places.clear();
    program.outputs().ForEach([&](const TensorSpec& spec) {
      places.push_back(results.at(places.size()).Extend(spec, batches));
    });
    program.Run(batch.data, places);
  };
  callbacks.Call(&Callback::OnPredictBegin);
  for (int64_t step = 0; Continues(step, steps); ++step) {
    callbacks.Call(&Callback::OnPredictBatchBegin, step);
    const FedBatch& batch = *feed_->Peek();
    try {
      predict(batch);
    } catch (const Error& cause) {
      Locate(cause);
    }
    feed_->Advance();
    callbacks.Call(&Callback::OnPredictBatchEnd, step);
  }
  callbacks.Call(&Callback::OnPredictEnd);
  auto result = results.begin();
  return structure.Map([&](const TensorSpec& /*spec*/) { return (result++)->Take(); });
}

std::vector<Variable> Pass::State() const {
  std::vector<Variable> state;
  std::set<const Tensor::Impl*> seen;
  const auto add = [&](const std::vector<Variable>& variables) {
    for (const Variable& variable : variables) {
      if (seen.insert(&variable.impl()).second) state.push_back(variable);
    }
  };
  add(Assigned());
  add(trainer_.model().variables());
  const Ref<Optimizer> optimizer = trainer_.objective().options().optimizer;
  if (mode_ == Mode::kTrain && optimizer) add(optimizer->variables());
  return state;
}

void CheckRanksAgree(const Identity& identity) {
  tensor::Ranks* ranks = tensor::Ranks::Current();
  if (ranks == nullptr) return;
  std::vector<int64_t> words = identity.Pack();
  int64_t count = std::ssize(words);
  Array header = Array::Borrow({}, &count);
  ranks->Broadcast(header);
  words.resize(count);
  Array chiefs = Array::Borrow({count}, words.data());
  ranks->Broadcast(chiefs);
  if (const std::optional<std::string> trait = identity.FindDifference(words)) {
    throw Error(fmt::format(
        "Rank {} differs from rank 0 in its {}. Give all the same model and the same data, in the "
        "same order: each takes its own part of every batch.",
        ranks->rank(), *trait));
  }
}

void Synchronize(const std::vector<Variable>& state, const std::string& plan) {
  tensor::Ranks* ranks = tensor::Ranks::Current();
  if (ranks == nullptr) return;
  int64_t bytes = 0;
  for (const Variable& variable : state) {
    bytes += ElementCount(variable.shape()) * static_cast<int64_t>(ByteSize(variable.dtype()));
  }
  const std::string own =
      fmt::format("{}, and {} variables of {} bytes", plan, state.size(), bytes);
  std::string chiefs = own;
  ranks->Broadcast(chiefs);
  if (own != chiefs) {
    throw Error(fmt::format("Rank {} has {}, but rank 0 has {}. Give all the same model and data.",
                            ranks->rank(), own, chiefs));
  }
  for (const Variable& variable : state) {
    Array value = variable.value();
    ranks->Broadcast(value);
    if (variable.name() == "seed_generator_state") {
      constexpr int kRankShift = 40;  // Clear of the small numbers that people choose as seeds.
      value.data<int64_t>()[0] ^= int64_t{ranks->rank()} << kRankShift;
    }
    variable.Assign(value);
  }
}

void AsOneOfTheRanks(const std::function<void()>& work) {
  try {
    work();
  } catch (const Interrupted&) {
    throw;  // All ranks have agreed on it.
  } catch (...) {
    if (tensor::Ranks* ranks = tensor::Ranks::Current()) ranks->Abandon();
    throw;
  }
}

}  // namespace kerf::training
