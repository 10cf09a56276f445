#include "graph/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/builder.h"
#include "kerf/graph/layer.h"

namespace kerf::graph {
namespace {

// An IR constant is part of the code, so a larger array goes in as a variable that never changes.
constexpr int64_t kLargestInlineConstant = 1024;

thread_local Trace* current_trace = nullptr;

std::recursive_mutex tracing_mutex;
uint64_t last_trace_id = 0;  // Guarded by tracing_mutex.

int KindOf(DType dtype) { return IsFloat(dtype) ? 2 : static_cast<int>(dtype != DType::kBool); }

}  // namespace

Trace::Trace()
    : lock_(tracing_mutex), id_(++last_trace_id), previous_(std::exchange(current_trace, this)) {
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
  return MakeTensor({{value.shape(), value.dtype()}, Traced{id_, value, std::move(mask), weak}});
}

ir::Value Trace::ValueOf(const Tensor& tensor) {
  const Tensor::Impl& impl = tensor.impl();
  const auto* constant = As<Constant>(tensor);
  if (constant != nullptr && constant->value.size() <= kLargestInlineConstant) {
    return ir::Constant(*function_, constant->value.AsType(impl.spec.dtype));
  }
  const auto* traced = As<Traced>(tensor);
  if (traced != nullptr && traced->trace_id == id_) return traced->value;
  if (constant != nullptr) {
    Variable& copy = large_constants_[&impl].second;
    if (!copy) large_constants_[&impl] = {tensor, Variable("constant", tensor.ToArray())};
    return ValueOf(copy);
  }
  if (const auto* state = As<std::shared_ptr<VariableState>>(tensor))
    return Versions(*state).back();
  const auto* symbolic = As<Symbolic>(tensor);
  throw Error(fmt::format(
      "A tensor of shape {} {}. Pass it in as an input or an argument, or keep it in a Variable.",
      ShapeToString(impl.spec.shape),
      symbolic == nullptr
          ? "comes from another trace"
          : fmt::format("is the symbolic output of \"{}\", and is not part of this trace",
                        symbolic->node->outbound_layer()->name())));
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
  if (!frames.empty() && !StateOf(variable).is_random_state) {
    AddEffect({.kind = Effect::kUpdate, .value = Wrap(value), .variable = variable});
  }
}

void Trace::AddEffect(Effect effect) {
  for (const Frame& frame : frames) effect.callers.push_back(frame.layer);
  effects.push_back(std::move(effect));
}

std::vector<ir::Value> Trace::Assigned() const {
  std::vector<ir::Value> values;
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

std::vector<Variable> Trace::RollBack(const std::vector<size_t>& checkpoint) {
  std::vector<Variable> assigned;
  for (size_t i = 0; i < bindings_.size(); ++i) {
    Binding& binding = bindings_[i];
    const size_t before = i < checkpoint.size() ? checkpoint[i] : 1;
    if (binding.versions.size() > before) assigned.push_back(binding.assigned);
    binding.versions.resize(before);
  }
  return assigned;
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

TracePause::TracePause() : paused_(std::exchange(current_trace, nullptr)) {}
TracePause::~TracePause() { current_trace = paused_; }

DType Promote(DType x, DType y) {
  if (x == y || KindOf(x) != KindOf(y)) return KindOf(x) > KindOf(y) ? x : y;
  const DTypeInfo &a = InfoOf(x), &b = InfoOf(y);
  if (a.kind == b.kind) return a.bits == b.bits ? DType::kFloat32 : (a.bits > b.bits ? x : y);
  const int bits = std::max(a.digits, b.digits) + 1;
  return FindDType(DTypeInfo::kSigned, std::bit_ceil<size_t>(bits) / 8).value_or(DType::kFloat32);
}

ir::Value ValueOf(const Tensor& tensor, DType dtype) {
  if (IsWeak(tensor)) return ValueOf(As<Constant>(tensor)->value.AsType(dtype));
  return ir::Convert(ValueOf(tensor), dtype);
}

bool IsNumber(const Tensor& tensor) {
  const Traced* traced = As<Traced>(tensor);
  return IsWeak(tensor) || (traced != nullptr && traced->weak);
}

DType ResultType(const std::vector<Tensor>& operands) {
  DType strong = DType::kBool;
  DType weak = DType::kBool;
  for (const Tensor& operand : operands) {
    DType& widest = IsNumber(operand) ? weak : strong;
    widest = Promote(widest, operand.dtype());
  }
  if (IsFloat(weak) && !std::ranges::all_of(operands, IsNumber)) weak = DType::kFloat32;
  return KindOf(weak) > KindOf(strong) ? weak : strong;
}

DType FloatResultType(const std::vector<Tensor>& operands) {
  const DType dtype = ResultType(operands);
  return IsFloat(dtype) ? dtype : DType::kFloat32;
}

int64_t ResolveAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    throw Error(fmt::format("A tensor of rank {} has no axis {}.", rank, axis));
  }
  return axis < 0 ? axis + rank : axis;
}

ir::Dims ResolveAxes(const Ints& axes, int64_t rank) {
  if (axes.empty()) return ir::AxesBesides(rank);
  ir::Dims resolved;
  for (const int64_t axis : axes) {
    if (ir::Contains(resolved, ResolveAxis(axis, rank))) {
      throw Error(fmt::format("The axis {} is given twice.", axis));
    }
    resolved.push_back(ResolveAxis(axis, rank));
  }
  return resolved;
}

}  // namespace kerf::graph
