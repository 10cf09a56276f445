#include "tensor/lazy.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "ir/control_flow.h"
#include "ir/cost.h"
#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "kerf/base/cancellation.h"
#include "passes/differentiate.h"
#include "tensor/compiled.h"
#include "tensor/compiled_cache.h"
#include "tensor/stream_state.h"
#include "tensor/trace.h"

namespace kerf::tensor {

using Operand = std::variant<Array, Pending>;

// `operands` and `results` are guarded by graph_mutex. Once it has run it has results alone.
struct Deferred {
  std::shared_ptr<const ir::Function> function;
  std::vector<Operand> operands;  // For each parameter.
  // Along the longest chain of ops that wait: their number, and the bytes of their copies.
  int64_t depth = 1, bytes = 0;
  std::vector<Array> results{};
};

namespace {

// In elements and multiplications. So much takes the interpreter under a millisecond, where
// compiling takes tens.
constexpr double kMostInterpreted = 1 << 15;
// A longer chain runs without being asked, so that a loop takes bounded memory and compile time.
constexpr int64_t kMostDepth = 64, kMostBytes = int64_t{256} << 20;

// It is never held while anything runs.
std::mutex graph_mutex;
// Threads that draw at once must not read the same random state.
std::recursive_mutex drawing_mutex;

double Work(const ir::Function& function) {
  double work = 0;
  for (const ir::Instruction& op : function.instructions()) {
    if (op.op == ir::Op::kWhile && op.as<ir::Repetition>().most_trips == 0)
      return std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < op.regions.size(); ++i)
      work += static_cast<double>(TripCount(op, i)) * Work(*op.regions[i]);
    int64_t elements = op.result().type().size();
    if (!Has(op.op, ir::kView) && op.op != ir::Op::kGather) {
      for (const ir::Value x : op.operands) elements = std::max(elements, x.type().size());
    }
    work += static_cast<double>(elements + (op.regions.empty() ? Multiplications(op) : 0));
  }
  return work;
}

template <typename Predicate>
bool HasAny(const ir::Function& function, Predicate holds) {
  return std::ranges::any_of(function.instructions(), holds);
}

std::vector<Array> Interpreted(const ir::Function& function, const std::vector<Array>& arguments) {
  // Tracing a region leaves dead code behind, which that pass removes too.
  const bool is_plain = !HasAny(function, [](const ir::Instruction& op) {
    return !op.regions.empty() || op.op == ir::Op::kGradient || MayFail(op);
  });
  std::vector<Array> results = (is_plain ? Interpret(function, arguments)
                                         : Interpret(*passes::Differentiate(function), arguments))
                                   .results;
  for (Array& result : results) result = result.Clone();  // It may be a view of an argument.
  return results;
}

std::vector<Array> Run(const ir::Function& function, const std::vector<Array>& arguments) {
  const CancellationPause whole;
  if (Work(function) <= kMostInterpreted) return Interpreted(function, arguments);
  const auto inlined = [&](const Tensors& inputs) -> Tensors {
    std::vector<Tensor> results;
    for (const ir::Value y : ir::Inline(function, Trace::Current()->function(), ValuesOf(inputs)))
      results.push_back(Wrap(y));
    return results;
  };
  const Arrays given = arguments;
  // The text does not tell one C++ function from another.
  const auto is_host_call = [](const ir::Instruction& op) { return op.op == ir::Op::kHostCall; };
  if (HasAny(function, [&](const ir::Instruction& op) { return AnyWithin(op, is_host_call); }))
    return Compiled(TraceFunction(inlined, SpecsOf(given)), {}).Call(given).Flatten();
  static auto* const cache = new CompiledCache;
  return cache->Get(inlined, SpecsOf(given), {}, ir::Print(function), CompiledCache::kExact)
      ->Call(given)
      .Flatten();
}

// An op and all that wait before it, as one function.
class Graph {
 public:
  explicit Graph(const std::shared_ptr<Deferred>& root) {
    const std::lock_guard lock(graph_mutex);
    if (root->function == nullptr) return;
    Add(root);
    // What a tensor, or an op outside the graph, still holds would otherwise be computed again.
    for (const std::shared_ptr<Deferred>* op : order_) {
      const Visit& visit = visits_.at(op->get());
      if (*op != root && op->use_count() == visit.readers) continue;
      kept_.emplace_back(*op, visit.results.size());
      for (const ir::Value y : visit.results) function_.AddResult(y);
    }
  }

  void Evaluate() {
    if (kept_.empty()) return;
    const TracePause pause;
    const std::vector<Array> results = Run(function_, arguments_);
    const std::lock_guard lock(graph_mutex);
    for (auto first = results.begin(); const auto& [op, count] : kept_) {
      if (op->function != nullptr) *op = {.results = {first, first + count}};
      first += count;
    }
  }

 private:
  struct Visit {
    Values results;
    int64_t readers = 0;
  };

  ir::Value Input(const Array& array) {
    arguments_.push_back(array);
    return function_.AddInput({array.dtype(), array.shape()});
  }

  ir::Value Read(const Pending& result) {
    if (result.op->function == nullptr) return Input(result.op->results[result.index]);
    if (!visits_.contains(result.op.get())) Add(result.op);
    Visit& visit = visits_.at(result.op.get());
    ++visit.readers;
    return visit.results[result.index];
  }

  void Add(const std::shared_ptr<Deferred>& op) {
    Values operands;
    for (const auto& operand : op->operands) {
      const auto* array = std::get_if<Array>(&operand);
      operands.push_back(array != nullptr ? Input(*array) : Read(std::get<Pending>(operand)));
    }
    visits_[op.get()].results = ir::Inline(*op->function, function_, operands);
    order_.push_back(&op);
  }

  ir::Function function_;
  std::vector<Array> arguments_;
  std::unordered_map<const Deferred*, Visit> visits_;
  std::vector<const std::shared_ptr<Deferred>*> order_;  // Copies would count as holders.
  std::vector<std::pair<std::shared_ptr<Deferred>, ptrdiff_t>> kept_;
};

// One for each parameter of an eager trace.
std::vector<Operand> OperandsOf(Trace& trace) {
  const auto storages = trace.Storages();
  auto storage = storages.begin();
  auto constant = trace.constants_as_inputs().begin();
  std::vector<Operand> operands;
  for (const ir::Parameter& parameter : trace.function().parameters()) {
    if (parameter.is_variable) {
      operands.emplace_back(InStream(*storage++)->contents());
    } else if (const Tensor& x = *constant++; As<Pending>(x) != nullptr) {
      operands.emplace_back(*As<Pending>(x));
    } else {
      operands.emplace_back(x.ToArray());
    }
  }
  return operands;
}

// Its results are the formula's, and then the new value of each variable that it assigns.
struct Formula {
  explicit Formula(absl::FunctionRef<Tensors()> formula) {
    Trace trace(Trace::kAsInputs);
    outputs = formula();
    std::vector<Tensor> results = outputs.Flatten();
    for (Tensor& result : results) result = Wrap(ValueOf(result));
    for (const auto& [variable, value] : trace.RollBack({})) {
      assigned.push_back(variable);
      results.push_back(Wrap(value));
    }
    op.function = trace.Finish(results);
    op.operands = OperandsOf(trace);
  }

  // Nothing unless all have been computed. It notes the chain that it would lengthen.
  std::optional<std::vector<Array>> Arguments() {
    std::vector<Array> arguments;
    for (const auto& operand : op.operands) {
      if (const auto* array = std::get_if<Array>(&operand)) {
        arguments.push_back(*array);
        continue;
      }
      const auto& [earlier, index] = std::get<Pending>(operand);
      const std::lock_guard lock(graph_mutex);
      if (earlier->function == nullptr) {
        arguments.push_back(earlier->results[index]);
      } else {
        op.depth = std::max(op.depth, earlier->depth + 1);
        op.bytes = std::max(op.bytes, earlier->bytes);
      }
    }
    if (arguments.size() < op.operands.size()) return std::nullopt;
    return arguments;
  }

  bool CanWait() {
    for (const auto& operand : op.operands) {
      if (const auto* array = std::get_if<Array>(&operand))
        op.bytes += static_cast<int64_t>(array->byte_size());
    }
    return assigned.empty() && !HasAny(*op.function, ir::MayFail) && op.depth < kMostDepth &&
           op.bytes < kMostBytes;
  }

  Tensors outputs;
  std::vector<Variable> assigned;
  Deferred op;
};

}  // namespace

Tensors InTrace(absl::FunctionRef<Tensors()> formula) {
  if (Tracing()) return formula();
  Formula traced(formula);
  std::unique_lock drawing(drawing_mutex, std::defer_lock);
  if (std::ranges::any_of(traced.assigned,
                          [](const Variable& v) { return StateOf(v).is_random_state; }))
    drawing.lock();
  std::vector<Array> results;
  if (const auto arguments = traced.Arguments();
      arguments && Work(*traced.op.function) <= kMostInterpreted) {
    results = Interpreted(*traced.op.function, *arguments);
  } else {
    const bool waits = traced.CanWait();
    const auto op = std::make_shared<Deferred>(std::move(traced.op));
    if (waits) {
      for (auto& operand : op->operands) {
        if (auto* array = std::get_if<Array>(&operand)) *array = array->Clone();
      }
      size_t index = 0;
      return traced.outputs.Map(
          [&](const Tensor& y) { return MakeTensor({y.impl().spec, Pending{op, index++}}); });
    }
    Graph(op).Evaluate();
    results = op->results;
  }
  for (auto value = results.end() - std::ssize(traced.assigned);
       const Variable& variable : traced.assigned) {
    StateOf(variable).Store(*value++);
  }
  auto result = results.begin();
  return traced.outputs.Map([&](const Tensor& /*traced*/) { return Tensor(std::move(*result++)); });
}

std::optional<Array> EvaluateEarly(ir::Value value) {
  Trace& trace = *Trace::Current();
  const auto [body, parameters] = ir::OutlineFrom(trace.function(), 0, {value});
  const auto is_unknown = [](const ir::Instruction& op) {
    return op.op == ir::Op::kCopy || op.op == ir::Op::kHostCall;  // A copy is a stand-in.
  };
  if (HasAny(*body, is_unknown) || body->has_symbols() || !(parameters.empty() || trace.is_eager()))
    return std::nullopt;
  const std::vector<Operand> operands =
      parameters.empty() ? std::vector<Operand>() : OperandsOf(trace);
  std::vector<Array> arguments;
  for (const ir::Value parameter : parameters) {
    const Operand& operand = operands[trace.function().PositionOf(parameter)];
    const auto* array = std::get_if<Array>(&operand);
    arguments.push_back(array != nullptr ? *array : Evaluate(std::get<Pending>(operand)));
  }
  const TracePause pause;
  return Run(*body, arguments)[0];
}

Array Evaluate(const Pending& result) {
  Graph(result.op).Evaluate();
  return result.op->results[result.index].Clone();
}

}  // namespace kerf::tensor
