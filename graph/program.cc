#include "graph/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "graph/trace.h"
#include "kerf/graph/jit.h"
#include "kerf/ir/cancellation.h"
#include "runtime/compile.h"
#include "runtime/spare_runners.h"

namespace kerf {
namespace graph {
namespace {

using runtime::Check;
using runtime::Checked;

// A cache keeps its latest few programs whatever they take, so that a large model can alternate
// between some shapes. It keeps others as long as all of them together stay within these bounds.
constexpr size_t kFewestPrograms = 8, kMostPrograms = 1024;
constexpr int64_t kMostCachedBytes = int64_t{512} << 20;

// Below this many elements in every value, interpreting once is quicker than compiling.
constexpr int64_t kLargestToInterpret = 1 << 14;

std::string Describe(const TensorSpecs& specs) {
  std::string text;
  specs.ForEach([&](const TensorSpec& spec) {
    text += fmt::format("{}{} {}", text.empty() ? "" : " and ", DTypeName(spec.dtype),
                        ShapeToString(spec.shape));
  });
  return text.empty() ? "no array" : text;
}

size_t HashOfShapes(const TensorSpecs& specs) {
  size_t hash = 0;
  specs.ForEach([&](const TensorSpec& spec) {
    for (const int64_t size : spec.shape) hash = hash * 1'000'003 + size;
  });
  return hash;
}

bool IsSmall(const ir::Function& function) {
  const auto is_small = [](ir::Value value) { return value.type().size() <= kLargestToInterpret; };
  return std::ranges::all_of(function.instructions(), [&](const ir::Instruction& instruction) {
    return std::ranges::all_of(instruction.operands, is_small) &&
           std::ranges::all_of(instruction.results, is_small);
  });
}

}  // namespace

TensorSpecs SpecsOf(const Arrays& arrays) {
  return arrays.Map([](const Array& array) { return TensorSpec{array.shape(), array.dtype()}; });
}

TensorSpecs SpecsOf(const Tensors& tensors) {
  return tensors.Map([](const Tensor& tensor) { return tensor.impl().spec; });
}

TracedFunction TraceFunction(const TensorFunction& function, const TensorSpecs& inputs) {
  Trace trace;
  int count = 0;
  const Tensors outputs = function(inputs.Map(
      [&](const TensorSpec& spec) { return trace.AddInput(spec, fmt::format("x{}", count++)); }));
  return {trace.Finish(outputs.Flatten()), inputs, SpecsOf(outputs), trace.Storages()};
}

std::shared_ptr<runtime::Storage> StorageOf(const Variable& variable) {
  return StateOf(variable).storage();
}

Tensors RunAtOnce(const std::function<Tensors()>& function) {
  const TracePause pause;
  const CancellationPause whole;
  TracedFunction traced = TraceFunction([&](const Tensors&) { return function(); }, {});
  const Backend backend = IsSmall(*traced.function) ? Backend::kReference : Backend::kAuto;
  const auto executable = Checked(runtime::Compile(*traced.function, {.backend = backend}));
  const auto runner = Checked(executable->Bind(std::move(traced.variables)));
  return traced.outputs.Unflatten(Checked(executable->Call(*runner, {})))
      .Map([](const Array& array) { return Tensor(array); });
}

Program::Program(TracedFunction traced, const RuntimeOptions& options)
    : inputs_(std::move(traced.inputs)),
      outputs_(std::move(traced.outputs)),
      executable_(Checked(runtime::Compile(*traced.function, options))),
      variables_(std::move(traced.variables)),
      has_updates_(!traced.function->updates().empty()),
      spare_runners_(std::make_unique<runtime::SpareRunners>()) {}

Program::~Program() = default;

// The copies have the originals' versions, so later runners find what the first one keeps alive.
void Program::Detach() {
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

std::unique_ptr<runtime::Runner> Program::NewRunner() const {
  return Checked(executable_->Bind(variables_));
}

int64_t Program::bytes() const {
  const auto [each, shared] = executable_->footprint();
  return shared + each * static_cast<int64_t>(1 + spare_runners_->CountResident());
}

Arrays Program::Call(const Arrays& inputs) const {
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

void Program::Run(std::span<const void* const> inputs, std::span<void* const> outputs) const {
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

struct ProgramCache::Entry {
  TensorSpecs inputs;
  RuntimeOptions options;
  std::string variant;
  uint64_t last_use = 0;
  // Callers of other programs do not wait for it. A check for cancellation may call the model.
  std::recursive_timed_mutex compiling;
  std::shared_ptr<const Program> program;  // Written under both mutexes.
};

std::shared_ptr<const Program> ProgramCache::Get(const TensorFunction& function,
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
  auto program = std::make_shared<const Program>(TraceFunction(function, inputs), options);
  const std::lock_guard publishing(mutex_);
  return entry->program = std::move(program);
}

std::shared_ptr<ProgramCache::Entry> ProgramCache::FindOrAdd(const TensorSpecs& inputs,
                                                             const RuntimeOptions& options,
                                                             std::string_view variant) {
  const size_t hash = HashOfShapes(inputs);
  for (auto [found, end] = entries_.equal_range(hash); found != end; ++found) {
    const Entry& entry = *found->second;
    if (entry.inputs == inputs && entry.options == options && entry.variant == variant) {
      return found->second;
    }
  }
  return entries_.emplace(hash, new Entry{inputs, options, std::string(variant)})->second;
}

void ProgramCache::Trim() {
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

void ProgramCache::Clear() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace graph

JitCache::JitCache(const RuntimeOptions& options)
    : programs_(std::make_shared<graph::ProgramCache>()), options_(options) {}

Arrays JitCache::Run(const Arrays& inputs, const std::string& kinds,
                     const graph::TensorFunction& function) const {
  if (graph::Tracing()) {
    throw Error(
        "A Jit function was called on arrays while another function was being traced, so it would "
        "run only once. Pass it tensors.");
  }
  const auto with_numbers = [&](const Tensors& traced) {
    std::vector<Tensors> arguments;
    for (size_t i = 0; i < kinds.size(); ++i) {
      const Tensors& argument = traced.at(i);
      arguments.push_back(kinds[i] == 'd' ? graph::WrapWeak(graph::ValueOf(argument.leaf()))
                                          : argument);
    }
    return function(arguments);
  };
  return programs_->Get(with_numbers, graph::SpecsOf(inputs), options_, kinds)->Call(inputs);
}

}  // namespace kerf
