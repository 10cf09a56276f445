#include "graph/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/trace.h"
#include "kerf/graph/jit.h"
#include "runtime/compile.h"

namespace kerf {
namespace graph {
namespace {

// Enough for a few batch sizes and sequence lengths, each with its arena.
constexpr size_t kCachedPrograms = 16;

// Below this many elements in every value, interpreting once is quicker than compiling.
constexpr int64_t kLargestToInterpret = 1 << 14;

void Check(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()));
}

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

struct TracedFunction {
  std::shared_ptr<const ir::Function> function;
  TensorSpecs outputs;
  std::vector<std::shared_ptr<runtime::Storage>> variables;
};

TracedFunction TraceFunction(const TensorFunction& function, const TensorSpecs& inputs) {
  Trace trace;
  int count = 0;
  const Tensors outputs = function(inputs.Map(
      [&](const TensorSpec& spec) { return trace.AddInput(spec, fmt::format("x{}", count++)); }));
  return {trace.Finish(outputs.Flatten()), SpecsOf(outputs), trace.Storages()};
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

std::string ProgramText(const TensorFunction& function, const TensorSpecs& inputs,
                        const RuntimeOptions& options, std::string_view after) {
  return Checked(runtime::ProgramText(*TraceFunction(function, inputs).function, options, after));
}

Tensors RunAtOnce(const std::function<Tensors()>& function) {
  const TracePause pause;
  TracedFunction traced = TraceFunction([&](const Tensors&) { return function(); }, {});
  const Backend backend = IsSmall(*traced.function) ? Backend::kReference : Backend::kAuto;
  const auto executable = Checked(runtime::Compile(*traced.function, {.backend = backend}));
  const auto runner = Checked(executable->Bind(std::move(traced.variables)));
  return traced.outputs.Unflatten(Checked(executable->Call(*runner, {})))
      .Map([](const Array& array) { return Tensor(array); });
}

Program::Program(const TensorFunction& function, TensorSpecs inputs, const RuntimeOptions& options)
    : inputs_(std::move(inputs)) {
  TracedFunction traced = TraceFunction(function, inputs_);
  outputs_ = std::move(traced.outputs);
  variables_ = std::move(traced.variables);
  executable_ = Checked(runtime::Compile(*traced.function, options));
}

Program::~Program() = default;

Arrays Program::Call(const Arrays& inputs) const {
  if (SpecsOf(inputs) != inputs_) {
    throw Error("The program was compiled for other shapes or types than it was given.");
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
  std::unique_ptr<runtime::Runner> runner;
  if (const std::lock_guard lock(mutex_); !idle_runners_.empty()) {
    runner = std::move(idle_runners_.back());
    idle_runners_.pop_back();
  }
  if (runner == nullptr) runner = Checked(executable_->Bind(variables_));
  const TracePause pause;  // For the sake of dynamic layers.
  Check(runner->Run(inputs, outputs));
  const std::lock_guard lock(mutex_);
  idle_runners_.push_back(std::move(runner));
}

struct ProgramCache::Entry {
  TensorSpecs inputs;
  RuntimeOptions options;
  std::string variant;
  std::mutex compiling;  // Callers of other programs do not wait for it.
  std::shared_ptr<const Program> program;
};

std::shared_ptr<const Program> ProgramCache::Get(const TensorFunction& function,
                                                 const TensorSpecs& inputs,
                                                 const RuntimeOptions& options,
                                                 std::string_view variant) {
  std::shared_ptr<Entry> entry;
  {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(entries_, [&](const auto& cached) {
      return cached->inputs == inputs && cached->options == options && cached->variant == variant;
    });
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      entries_.emplace_front(new Entry{inputs, options, std::string(variant)});
      if (entries_.size() > kCachedPrograms) entries_.pop_back();
    }
    entry = entries_.front();
  }
  const std::lock_guard lock(entry->compiling);
  if (!entry->program) entry->program = std::make_shared<Program>(function, inputs, options);
  return entry->program;
}

void ProgramCache::Clear() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace graph

JitCache::JitCache(const RuntimeOptions& options)
    : programs_(std::make_shared<graph::ProgramCache>()), options_(options) {}

Arrays JitCache::Run(const Arrays& inputs, const graph::TensorFunction& function) const {
  if (graph::Tracing()) {
    throw Error(
        "A Jit function was called on arrays while another function was being traced, so it would "
        "run only once. Pass it tensors.");
  }
  return programs_->Get(function, graph::SpecsOf(inputs), options_)->Call(inputs);
}

}  // namespace kerf
