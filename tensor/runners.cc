#include "tensor/runners.h"

#include <algorithm>
#include <bit>

#include "ir/specialize.h"
#include "runtime/compile.h"
#include "tensor/stream_state.h"
#include "tensor/trace.h"

namespace kerf::tensor {

using runtime::Check;
using runtime::Checked;

Runners::Runners(const TracedFunction& traced, const RuntimeOptions& options)
    : executable_(Checked(runtime::Compile(*traced.function, options))),
      variables_(traced.variables),
      conditions_(ir::Join(traced.conditions, ConditionsOf(*traced.function))),
      has_updates_(!traced.function->updates().empty()),
      function_(signature().symbols.computed.empty() ? nullptr : traced.function),
      options_(options) {}

std::optional<std::vector<int64_t>> Runners::SizesFor(const std::vector<TensorSpec>& inputs) const
    try {
  if (!std::ranges::equal(inputs, signature().inputs, {}, &TensorSpec::dtype, &ir::Type::dtype))
    return std::nullopt;
  std::vector<Shape> shapes;
  for (const TensorSpec& input : inputs) shapes.push_back(input.shape);
  const std::vector<int64_t> sizes = signature().GivenSizes(shapes);
  const ir::Bindings bindings = signature().symbols.Bind(sizes.data(), sizes.size());
  const auto holds = [&](const ir::Condition& condition) { return condition.Holds(bindings); };
  return std::ranges::all_of(conditions_, holds) ? std::optional(sizes) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

int64_t Runners::bytes(GivenSizes sizes) const {
  const auto [each, shared] = executable_->footprint();
  const int64_t arena =
      each.Substitute(signature().symbols.Bind(sizes.data(), sizes.size())).most();
  return shared + arena * static_cast<int64_t>(1 + spare_runners_.CountResident());
}

// The copies have the originals' versions, so later runners find what the first one keeps alive.
void Runners::Detach() {
  const TracePause pause;
  const std::unique_ptr<runtime::Runner> on_originals = NewRunner();
  Check(on_originals->Prepare());
  for (size_t i = 0; i < variables_.size(); ++i) {
    const bool is_read = !executable_->IsOnlyPrepared(i) || function_ != nullptr;
    variables_[i] = std::make_shared<runtime::Storage>(variables_[i]->Snapshot(is_read));
  }
  first_runner_ = NewRunner();
  Check(first_runner_->Prepare());
}

std::unique_ptr<runtime::Runner> Runners::NewRunner() const {
  return Checked(executable_->Bind(variables_));
}

// If it fails, so does the run that follows.
void Runners::KeepPrepared() {
  const std::lock_guard lock(keeping_);
  if (keeper_ == nullptr) keeper_ = NewRunner();
  keeper_->Prepare().IgnoreError();
}

void Runners::Run(Inputs inputs, Outputs outputs, GivenSizes sizes) {
  if (function_ == nullptr) return Check(RunOnce(inputs, outputs, sizes, nullptr));
  for (std::vector<int64_t> computed;;) {
    Runners& latest = Latest();
    const absl::Status status = latest.RunOnce(inputs, outputs, sizes, &computed);
    if (status.ok()) return;
    latest.Grow(status, computed);
  }
}

std::vector<Array> Runners::Compute(Inputs inputs, GivenSizes sizes) {
  for (std::vector<int64_t> computed;;) {
    Runners& latest = Latest();
    std::vector<Array> outputs = latest.signature().NewOutputs(sizes);
    std::vector<void*> places;
    for (Array& output : outputs) places.push_back(output.bytes());
    if (const absl::Status status = latest.RunOnce(inputs, places, sizes, &computed);
        !status.ok()) {
      latest.Grow(status, computed);
      continue;
    }
    latest.signature().Trim(outputs, computed);
    return outputs;
  }
}

absl::Status Runners::RunOnce(Inputs inputs, Outputs outputs, GivenSizes sizes,
                              std::vector<int64_t>* computed) {
  const TracePause pause;  // For the sake of dynamic layers.
  const auto run = [&](runtime::Runner& runner) {
    absl::Status status = runner.Run(inputs, outputs, sizes);
    if (computed != nullptr) computed->assign(runner.sizes().begin(), runner.sizes().end());
    return status;
  };
  if (StreamState* stream = StreamState::Current()) {
    const std::shared_ptr<const void> self = shared_from_this();
    const bool is_first = !stream->HasRun(self);
    if (const auto own = stream->RunnerFor(self, *executable_, variables_)) {
      if (is_first) KeepPrepared();
      return run(*own);
    }
  }
  std::unique_lock turn(*updating_, std::defer_lock);
  if (has_updates_) turn.lock();
  if (!first_is_busy_.test_and_set(std::memory_order_acquire)) {
    const auto release = [](std::atomic_flag* flag) { flag->clear(std::memory_order_release); };
    const std::unique_ptr<std::atomic_flag, decltype(release)> taken(&first_is_busy_);
    if (first_runner_ == nullptr) first_runner_ = NewRunner();
    return run(*first_runner_);
  }
  std::unique_ptr<runtime::Runner> runner = spare_runners_.Take();
  if (runner == nullptr) runner = NewRunner();
  absl::Status status = run(*runner);
  spare_runners_.Put(std::move(runner));
  return status;
}

Runners& Runners::Latest() {
  const std::lock_guard lock(growing_);
  return larger_ != nullptr ? larger_->Latest() : *this;
}

void Runners::Grow(const absl::Status& failure, const std::vector<int64_t>& sizes) {
  const ir::Sizes symbols = signature().symbols.all();
  size_t i = 0;
  while (i < sizes.size() && sizes[i] <= symbols[i].most()) ++i;
  if (i == sizes.size() || sizes[i] > INT32_MAX) Check(failure);
  const std::lock_guard lock(growing_);
  if (larger_ != nullptr) return;
  const auto bound = static_cast<int64_t>(2 * std::bit_ceil(static_cast<uint64_t>(sizes[i])));
  larger_ = std::make_shared<Runners>(
      TracedFunction{
          .function = WithBound(*function_, symbols[i], std::min<int64_t>(bound, INT32_MAX)),
          .variables = variables_},
      options_);
  larger_->updating_ = updating_;
}

}  // namespace kerf::tensor
