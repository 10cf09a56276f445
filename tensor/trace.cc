#include "tensor/trace.h"

#include <fmt/format.h>

#include <atomic>
#include <utility>

#include "ir/builder.h"
#include "kerf/tensor/name_scope.h"
#include "tensor/strings.h"

namespace kerf::tensor {
namespace {

// An IR constant is part of the code, so a larger array goes in as a variable that never changes.
constexpr int64_t kLargestInlineConstant = 1024;

thread_local Trace* current_trace = nullptr;
std::atomic<uint64_t> last_trace_id = 0;

}  // namespace

Trace::Region::Region(Trace& trace)
    : trace_(trace),
      outer_start_(std::exchange(trace.region_start_, trace.function_->instructions().size())),
      outer_side_outputs_(trace.side_outputs),
      outer_element_(trace.element) {
  for (SideOutput& side : trace.side_outputs) side.is_from_outside = true;
}

Trace::Region::~Region() {
  trace_.region_start_ = outer_start_;
  trace_.side_outputs = std::move(outer_side_outputs_);
  trace_.element = outer_element_;
}

std::vector<SideOutput> Trace::Region::side_outputs() const {
  std::vector<SideOutput> kept = trace_.side_outputs;
  std::erase_if(kept, [](const SideOutput& side) {
    return side.is_from_outside || side.kind == SideOutput::kDropped;
  });
  return kept;
}

Trace::Trace(Constants constants)
    : constants_(constants), id_(++last_trace_id), previous_(std::exchange(current_trace, this)) {
  function_->set_scope(NameScope::current());
}

Trace::~Trace() { current_trace = previous_; }

Trace* Trace::Current() { return current_trace; }

Trace& Trace::For(std::string_view what) {
  if (current_trace == nullptr) {
    throw Error(fmt::format("{} works on traced tensors. Use it inside Call or Jit.", what));
  }
  return *current_trace;
}

Tensor Trace::AddInput(const TensorSpec& spec, std::string name) {
  return Wrap(function_->AddInput({spec.dtype, spec.shape}, std::move(name)));
}

Tensor Trace::Wrap(ir::Value value, Tensor mask, bool weak) const {
  Traced traced = {.trace_id = id_,
                   .value = value,
                   .mask = std::move(mask),
                   .weak = weak,
                   .sizes = value.type().symbolic};
  for (const ir::Dim& size : traced.sizes)
    traced.example.push_back(size.Substitute(example_sizes).constant().value_or(kNone));
  return MakeTensor({{value.shape(), value.dtype()}, std::move(traced)});
}

bool Trace::IsComputed(const ir::Dim& size) const {
  return !size.is_unknown() && !size.Substitute(example_sizes).constant();
}

ir::Dim Trace::AsItMayGrow(const ir::Dim& size, int64_t least) const {
  if (!IsComputed(size)) return size;
  size_t degree = 1;
  for (const ir::Dim::Monomial& term : size.monomials())
    degree = std::max(degree, term.factors.size());
  const int64_t bound = (int64_t{1} << 31 / degree) - 1;  // So that their products fit.
  return size.Replace([&](const ir::Dim& symbol) {
    return IsComputed(symbol)
               ? ir::Dim::Symbol(symbol.symbol().value_or(""), std::max(symbol.most(), bound)) +
                     least
               : symbol;
  });
}

ir::Dim Trace::NewSymbol(int64_t bound) {
  return ir::Dim::Symbol(fmt::format("count{}", symbol_count_++), bound);
}

bool Trace::Decide(ir::Condition condition) {
  ir::Dim& size = condition.size;
  if (size.is_unknown()) return false;
  const ir::Dim grown = AsItMayGrow(size);
  if (grown.least() > 0 || grown.most() < 0 || size.constant() ||
      (grown.least() == 0 && !condition.is_equation))
    return condition.is_equation ? size == 0 : grown.least() >= 0;
  if (IsComputed(size)) Fix(size);
  const int64_t number = size.Substitute(example_sizes).most();
  const bool holds = number == 0 || (number > 0 && !condition.is_equation);
  if (!holds) condition = {(number > 0 ? size : size * -1) - 1};
  condition.scope = NameScope::current();
  conditions.push_back(std::move(condition));
  return holds;
}

int64_t Trace::Fix(const ir::Dim& size) {
  if (IsComputed(size)) {
    throw Error(
        "It asks for the number of a size that depends on values, which is known only as the "
        "program runs. Use the Size itself, or pad to a fixed size.");
  }
  for (const std::string& symbol : size.symbols())
    fixed_sizes.emplace(symbol, NameScope::current());
  return size.Substitute(example_sizes).constant().value_or(kNone);
}

ir::Value Trace::ValueOf(const Tensor& x) {
  const Shape& shape = x.impl().spec.shape;
  if (const auto* traced = As<Traced>(x); traced != nullptr && traced->trace_id == id_)
    return traced->value;
  if (IsConstant(x)) return ValueOfConstant(x);
  if (const auto* state = As<std::shared_ptr<VariableState>>(x)) return Versions(*state).back();
  const Placeholder* placeholder = PlaceholderOf(x);
  throw Error(fmt::format(
      "A tensor of shape {} {}. Pass it in as an input or an argument, or keep it in a Variable.",
      ShapeToString(shape),
      placeholder == nullptr
          ? "comes from another trace"
          : fmt::format("is {}, and is not part of this trace", placeholder->Describe())));
}

ir::Value Trace::ValueOfConstant(const Tensor& x) {
  if (constants_ == kEmbedded && x.dtype() == DType::kString)
    return ValueOf(StringList(x.ToArray()).All());
  if (constants_ == kEmbedded && ElementCount(x.shape()) <= kLargestInlineConstant)
    return ir::Constant(*function_, x.ToArray());
  auto& [kept, parameter] = parameters_[&x.impl()];
  if (parameter) return parameter;
  kept = x;
  if (constants_ == kEmbedded) return parameter = ValueOf(Variable("constant", x.ToArray()));
  constants_as_inputs_.push_back(x);
  return parameter = function_->AddInput({x.dtype(), x.shape()});
}

Trace::Binding& Trace::Bind(const std::shared_ptr<VariableState>& state) {
  const auto [position, is_new] = binding_positions_.emplace(state.get(), bindings_.size());
  if (is_new) {
    const ir::Value parameter =
        function_->AddVariable({state->spec.dtype, state->spec.shape}, state->path);
    bindings_.push_back({state, {parameter}});
  }
  return bindings_[position->second];
}

void Trace::Assign(const Variable& variable, ir::Value value) {
  Binding& binding = Bind(*As<std::shared_ptr<VariableState>>(variable));
  binding.versions.push_back(ir::Alias(value));
  binding.assigned = variable;
  if (observer && !StateOf(variable).is_random_state) observer->OnAssign(variable, Wrap(value));
}

void Trace::AddStacked(std::vector<SideOutput> sides, const Values& stacked) {
  for (auto next = stacked.end() - std::ssize(sides); SideOutput& side : sides) {
    const ir::Value all = *next++;
    side.value = Wrap(side.kind == SideOutput::kSummed ? ir::Sum(all, {0}) : all);
    side_outputs.push_back(std::move(side));
  }
}

Values Trace::Assigned() const {
  Values values;
  for (const Binding& binding : bindings_) {
    values.insert(values.end(), binding.versions.begin() + 1, binding.versions.end());
  }
  return values;
}

std::vector<size_t> Trace::Checkpoint() const {
  std::vector<size_t> counts;
  counts.reserve(bindings_.size());
  for (const Binding& binding : bindings_) counts.push_back(binding.versions.size());
  return counts;
}

std::vector<Trace::Assignment> Trace::RollBack(const std::vector<size_t>& checkpoint) {
  std::vector<Assignment> undone;
  for (size_t i = 0; i < bindings_.size(); ++i) {
    Binding& binding = bindings_[i];
    const size_t before = i < checkpoint.size() ? checkpoint[i] : 1;
    if (binding.versions.size() > before)
      undone.push_back({binding.assigned, binding.versions.back()});
    binding.versions.resize(before);
  }
  return undone;
}

std::shared_ptr<const ir::Function> Trace::Finish(const std::vector<Tensor>& results) {
  for (const Tensor& result : results) function_->AddResult(ValueOf(result));
  for (const Binding& binding : bindings_) {
    if (binding.versions.size() == 1) continue;
    function_->AddUpdate(binding.versions[0], binding.versions.back().producer()->operands[0]);
  }
  return function_;
}

std::vector<std::shared_ptr<runtime::Storage>> Trace::Storages() const {
  const TracePause pause;  // An initializer may use ops.
  std::vector<std::shared_ptr<runtime::Storage>> storages;
  storages.reserve(bindings_.size());
  for (const Binding& binding : bindings_) storages.push_back(binding.state->storage());
  return storages;
}

std::vector<bool> Trace::Trainable() const {
  std::vector<bool> trainable;
  for (const Binding& binding : bindings_) trainable.push_back(binding.state->trainable);
  return trainable;
}

TracePause::TracePause() : paused_(std::exchange(current_trace, nullptr)) {}
TracePause::~TracePause() { current_trace = paused_; }

ir::Value ValueOf(const Tensor& x, DType dtype) {
  if ((x.dtype() == DType::kString) != (dtype == DType::kString))
    throw Error("Strings and numbers do not convert. Use a layer such as StringLookup or Hashing.");
  if (IsWeak(x)) return ValueOf(As<Constant>(x)->value.AsType(dtype));
  return ir::Convert(ValueOf(x), dtype);
}

Values ValuesOf(const Tensors& tensors) {
  Values values;
  tensors.ForEach([&](const Tensor& x) { values.push_back(ValueOf(x)); });
  return values;
}

Values ValuesAndMasksOf(const Tensors& tensors) {
  Values values = ValuesOf(tensors);
  tensors.ForEach([&](const Tensor& x) {
    if (x.mask()) values.push_back(ValueOf(x.mask()));
  });
  return values;
}

Tensors WrapWithMasks(const Tensors& like, const Values& values) {
  size_t next = 0, next_mask = like.Flatten().size();
  return like.Map([&](const Tensor& x) {
    return Trace::Current()->Wrap(values[next++], x.mask() ? Wrap(values[next_mask++]) : Tensor());
  });
}

size_t CountWithMasks(const Tensors& tensors) {
  size_t count = 0;
  tensors.ForEach([&](const Tensor& x) { count += x.mask() ? 2 : 1; });
  return count;
}

}  // namespace kerf::tensor
