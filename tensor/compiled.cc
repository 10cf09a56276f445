#include "tensor/compiled.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "kerf/base/cancellation.h"
#include "runtime/compile.h"
#include "runtime/spare_runners.h"
#include "tensor/trace.h"

namespace kerf::tensor {
namespace {

using runtime::Check;
using runtime::Checked;

// A cache keeps its latest few programs whatever they take, so that a large model can alternate
// between some shapes. It keeps others as long as all of them together stay within these bounds.
constexpr size_t kFewestPrograms = 8, kMostPrograms = 1024;
constexpr int64_t kMostCachedBytes = int64_t{512} << 20;

std::string Describe(const TensorSpecs& specs) {
  std::string text;
  specs.ForEach([&](const TensorSpec& spec) {
    text += fmt::format("{}{} {}", text.empty() ? "" : " and ", DTypeName(spec.dtype),
                        ShapeToString(spec.shape));
  });
  return text.empty() ? "no array" : text;
}

size_t HashOf(const TensorSpecs& specs, std::string_view variant) {
  size_t hash = std::hash<std::string_view>()(variant);
  specs.ForEach([&](const TensorSpec& spec) {
    for (const int64_t size : spec.shape) hash = hash * 1'000'003 + size;
  });
  return hash;
}

}  // namespace

TensorSpecs SpecsOf(const Arrays& arrays) {
  return arrays.Map([](const Array& array) { return TensorSpec{array.shape(), array.dtype()}; });
}

TensorSpecs SpecsOf(const Tensors& tensors) {
  return tensors.Map([](const Tensor& tensor) { return tensor.impl().spec; });
}

TracedFunction TraceFunction(const TensorFunction& function, const TensorSpecs& inputs,
                             const std::vector<std::string>& names) {
  Trace trace;
  size_t count = 0;
  const Tensors outputs = function(inputs.Map([&](const TensorSpec& spec) {
    const size_t i = count++;
    return trace.AddInput(spec, i < names.size() ? names[i] : fmt::format("x{}", i));
  }));
  return {trace.Finish(outputs.Flatten()), inputs, SpecsOf(outputs), trace.Storages()};
}

std::shared_ptr<runtime::Storage> StorageOf(const Variable& variable) {
  return StateOf(variable).storage();
}

std::vector<std::shared_ptr<runtime::Storage>> StoragesOf(const std::vector<Variable>& variables) {
  std::vector<std::shared_ptr<runtime::Storage>> storages;
  std::ranges::transform(variables, std::back_inserter(storages), StorageOf);
  return storages;
}

Compiled::Compiled(TracedFunction traced, const RuntimeOptions& options)
    : inputs_(std::move(traced.inputs)),
      outputs_(std::move(traced.outputs)),
      executable_(Checked(runtime::Compile(*traced.function, options))),
      variables_(std::move(traced.variables)),
      has_updates_(!traced.function->updates().empty()),
      spare_runners_(std::make_unique<runtime::SpareRunners>()) {}

Compiled::~Compiled() = default;

// The copies have the originals' versions, so later runners find what the first one keeps alive.
void Compiled::Detach() {
  const TracePause pause;
  const std::unique_ptr<runtime::Runner> on_originals = Checked(executable_->Bind(variables_));
  Check(on_originals->Prepare());
  for (size_t i = 0; i < variables_.size(); ++i) {
    variables_[i] = std::make_shared<runtime::Storage>(
        variables_[i]->Snapshot(/*with_contents=*/!executable_->IsOnlyPrepared(i)));
  }
  first_runner_ = NewRunner();
  Check(first_runner_->Prepare());
}

std::unique_ptr<runtime::Runner> Compiled::NewRunner() const {
  return Checked(executable_->Bind(variables_));
}

int64_t Compiled::bytes() const {
  const auto [each, shared] = executable_->footprint();
  return shared + each * static_cast<int64_t>(1 + spare_runners_->CountResident());
}

Arrays Compiled::Call(const Arrays& inputs) const {
  if (const TensorSpecs given = SpecsOf(inputs); given.Flatten() != inputs_.Flatten()) {
    throw Error(fmt::format("The program was compiled for {}, but got {}.", Describe(inputs_),
                            Describe(given)));
  }
  if (inputs.is_map() && inputs.size() > 1 && inputs.keys() != inputs_.keys()) {
    throw Error(
        "The program was not compiled for a map with these keys. Give the arrays as its inputs "
        "were given.");
  }
  std::vector<const void*> input_data;
  inputs.ForEach([&](const Array& input) { input_data.push_back(input.bytes()); });
  std::vector<void*> output_data;
  Arrays outputs = outputs_.Map([&](const TensorSpec& spec) {
    Array output = Array::Uninitialized(spec.shape, spec.dtype);
    output_data.push_back(output.bytes());
    return output;
  });
  Run(input_data, output_data);
  return outputs;
}

void Compiled::Run(std::span<const void* const> inputs, std::span<void* const> outputs) const {
  const TracePause pause;  // For the sake of dynamic layers.
  std::unique_lock turn(updating_, std::defer_lock);
  if (has_updates_) turn.lock();
  if (!first_is_busy_.test_and_set(std::memory_order_acquire)) {
    const auto release = [](std::atomic_flag* flag) { flag->clear(std::memory_order_release); };
    const std::unique_ptr<std::atomic_flag, decltype(release)> taken(&first_is_busy_);
    if (first_runner_ == nullptr) first_runner_ = NewRunner();
    return Check(first_runner_->Run(inputs, outputs));
  }
  std::unique_ptr<runtime::Runner> runner = spare_runners_->Take();
  if (runner == nullptr) runner = NewRunner();
  Check(runner->Run(inputs, outputs));
  spare_runners_->Put(std::move(runner));
}

struct CompiledCache::Entry {
  TensorSpecs inputs;
  RuntimeOptions options;
  std::string variant;
  uint64_t last_use = 0;
  // Callers of other programs do not wait for it. A check for cancellation may call the model.
  std::recursive_timed_mutex compiling;
  std::shared_ptr<const Compiled> program;  // Written under both mutexes.
};

std::shared_ptr<const Compiled> CompiledCache::Get(const TensorFunction& function,
                                                   const TensorSpecs& inputs,
                                                   const RuntimeOptions& options,
                                                   std::string_view variant) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Entry> entry = FindOrAdd(inputs, options, variant);
  entry->last_use = ++clock_;
  if (entry->program) return entry->program;
  Trim();
  lock.unlock();

  std::unique_lock compiling(entry->compiling, std::defer_lock);
  while (!compiling.try_lock_for(std::chrono::milliseconds(20))) CheckCancellation();
  if (entry->program) return entry->program;
  std::unique_lock tracing(tracing_);
  TracedFunction traced = TraceFunction(function, inputs);
  tracing.unlock();
  auto program = std::make_shared<const Compiled>(std::move(traced), options);
  const std::lock_guard publishing(mutex_);
  return entry->program = std::move(program);
}

std::shared_ptr<CompiledCache::Entry> CompiledCache::FindOrAdd(const TensorSpecs& inputs,
                                                               const RuntimeOptions& options,
                                                               std::string_view variant) {
  const size_t hash = HashOf(inputs, variant);
  for (auto [found, end] = entries_.equal_range(hash); found != end; ++found) {
    const Entry& entry = *found->second;
    if (entry.inputs == inputs && entry.options == options && entry.variant == variant) {
      return found->second;
    }
  }
  return entries_.emplace(hash, new Entry{inputs, options, std::string(variant)})->second;
}

void CompiledCache::Trim() {
  std::vector<const Entry*> latest_first;
  for (const auto& [hash, entry] : entries_) latest_first.push_back(entry.get());
  std::ranges::sort(latest_first, std::greater(), &Entry::last_use);
  int64_t bytes = 0;
  for (size_t kept = 0; kept < latest_first.size(); ++kept) {
    if (const auto& program = latest_first[kept]->program) bytes += program->bytes();
    if (kept < kFewestPrograms || (kept < kMostPrograms && bytes <= kMostCachedBytes)) continue;
    const uint64_t too_old = latest_first[kept]->last_use;
    std::erase_if(entries_, [&](const auto& entry) { return entry.second->last_use <= too_old; });
    return;
  }
}

void CompiledCache::Clear() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace kerf::tensor
