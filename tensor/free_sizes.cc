#include "tensor/free_sizes.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/symbols.h"
#include "kerf/base/error.h"
#include "tensor/trace.h"

namespace kerf::tensor {
namespace {

// An op has lost track of a size if it gives an unknown one. Returns the first such, or null.
const ir::Instruction* FindUnknownSize(const ir::Function& function) {
  const auto gives_unknown = [](const ir::Instruction& op) {
    return std::ranges::any_of(op.results, [](ir::Value y) {
      return std::ranges::any_of(y.sizes(), &ir::Dim::is_unknown);
    });
  };
  for (const ir::Instruction& op : function.instructions()) {
    if (AnyWithin(op, gives_unknown)) return &op;
  }
  return nullptr;
}

class Tracer {
 public:
  Tracer(const TensorFunction& function, const TensorSpecs& example, InputSizes sizes)
      : function_(function), example_(example), sizes_(std::move(sizes)) {
    for (size_t i = 0; const TensorSpec& input : example.Flatten()) {
      for (size_t axis = 0; ir::Dim& size : sizes_.at(i++)) {
        const int64_t number = input.shape.at(axis++);
        const auto name = size.symbol();
        if (name && numbers_.emplace(*name, number).first->second != number) size = number;
      }
    }
  }

  // Nothing if the sizes have changed, and it is to be tried again.
  std::optional<FreeTrace> Attempt(const std::function<void(const TracedFunction&)>& use) {
    const InputSizes before = sizes_;
    const std::optional<TracedFunction> traced = TraceOnce();
    if (!traced || sizes_ != before) return std::nullopt;
    try {
      if (use) use(*traced);
    } catch (const ir::NumberNeeded& need) {
      Fix(need.symbols, {need.scope, fmt::format("has a {} that needs its number", need.op_name)});
      if (sizes_ == before) throw;
      return std::nullopt;
    }
    return FreeTrace{*traced, fixed_};
  }

 private:
  std::optional<TracedFunction> TraceOnce() {
    Trace trace;
    trace.example_sizes = numbers_;
    std::optional<TracedFunction> traced;
    FreeTrace::Cause failure;
    try {
      size_t next = 0;
      const Tensors inputs = example_.Map([&](const TensorSpec& spec) {
        const ir::Type type = ir::Type::Of(spec.dtype, sizes_[next]);
        return trace.Wrap(trace.function().AddInput(type, fmt::format("x{}", next++)));
      });
      const Tensors outputs = function_(inputs);
      traced = {trace.Finish(outputs.Flatten()),
                SpecsOf(inputs),
                SpecsOf(outputs),
                trace.Storages(),
                trace.conditions,
                trace.Trainable()};
      if (const ir::Instruction* lost =
              numbers_.empty() ? nullptr : FindUnknownSize(*traced->function)) {
        failure = {lost->scope, fmt::format("has a {} that loses track of it", Name(lost->op))};
        traced.reset();
      }
    } catch (const Error& error) {
      // A number may have met the symbol that it stands for. A true mistake outlasts the symbols.
      if (numbers_.empty()) throw;
      failure = {"", fmt::format("fails without its number: {}", error.what())};
    }
    const InputSizes before = sizes_;
    const std::vector<ir::Condition> conditions =
        ir::Join(trace.conditions, ConditionsOf(trace.function()));
    std::ranges::for_each(conditions, std::bind_front(&Tracer::Merge, this));
    if (sizes_ != before) return std::nullopt;
    for (const auto& [symbol, scope] : trace.fixed_sizes)
      Fix({symbol}, {scope, "asks for its number"});
    std::ranges::for_each(conditions, std::bind_front(&Tracer::FixIfBinding, this));
    if (!traced && sizes_ == before) {
      std::vector<std::string> all;
      for (const auto& [symbol, number] : numbers_) all.push_back(symbol);
      Fix(all, failure);
    }
    return traced;
  }

  void Replace(const std::string& symbol, const ir::Dim& by) {
    const auto change = [&](const ir::Dim& each) { return each.symbol() == symbol ? by : each; };
    for (ir::Sizes& input : sizes_) {
      for (ir::Dim& size : input) size = size.Replace(change);
    }
    numbers_.erase(symbol);
  }

  void Fix(const std::vector<std::string>& symbols, const FreeTrace::Cause& cause) {
    for (const std::string& symbol : symbols) {
      if (!numbers_.contains(symbol)) continue;
      fixed_[symbol] = cause;
      Replace(symbol, numbers_[symbol]);
    }
  }

  bool IsOfInputs(const ir::Condition& condition) const {
    return std::ranges::all_of(condition.size.symbols(), [&](const std::string& symbol) {
      return numbers_.contains(symbol);
    });
  }

  // Of two symbols that must be equal, the one with the lower bound serves, or else the first.
  void Merge(const ir::Condition& condition) {
    const std::vector<ir::Dim::Monomial> terms = condition.size.monomials();
    if (!condition.is_equation || terms.size() != 2 || !IsOfInputs(condition) ||
        !condition.Holds(numbers_))
      return;
    ir::Dim kept = ProductOf(terms[0].factors), other = ProductOf(terms[1].factors);
    if (!kept.symbol() || !other.symbol() || terms[0].coefficient != -terms[1].coefficient) return;
    if (other.most() < kept.most()) std::swap(kept, other);
    Replace(other.symbol().value_or(""), kept);
  }

  // One that leaves a symbol a single number, or that the example itself breaks, as by
  // broadcasting.
  void FixIfBinding(const ir::Condition& condition) {
    if (!IsOfInputs(condition)) return;
    const std::vector<ir::Dim::Monomial> terms = condition.size.monomials();
    const bool leaves_one = condition.is_equation && condition.size.symbols().size() == 1 &&
                            ProductOf(terms[0].factors).symbol();
    if (leaves_one || !condition.Holds(numbers_))
      Fix(condition.size.symbols(), {condition.scope, "works at that size alone"});
  }

  const TensorFunction& function_;
  const TensorSpecs& example_;
  InputSizes sizes_;
  ir::Bindings numbers_;  // Of the symbols that are left, in the example.
  std::map<std::string, FreeTrace::Cause> fixed_;
};

}  // namespace

ir::Dim SymbolFor(size_t input, size_t axis, int64_t bound) {
  return ir::Dim::Symbol(fmt::format("x{}_{}", input, axis), bound);
}

InputSizes DeclaredSizes(const TensorSpecs& inputs) {
  InputSizes all;
  inputs.ForEach([&](const TensorSpec& input) {
    ir::Sizes sizes;
    for (const int64_t size : input.shape)
      sizes.push_back(size < kNone ? SymbolFor(all.size(), sizes.size(), UpTo(size)) : size);
    all.push_back(sizes);
  });
  return all;
}

// UpTo is its own inverse.
TensorSpecs AtBounds(const TensorSpecs& inputs) {
  return inputs.Map([](TensorSpec input) {
    for (int64_t& size : input.shape) size = size < kNone ? UpTo(size) : size;
    return input;
  });
}

FreeTrace TraceWithFreeSizes(const TensorFunction& function, const TensorSpecs& example,
                             InputSizes sizes,
                             const std::function<void(const TracedFunction&)>& use) {
  for (Tracer tracer(function, example, std::move(sizes));;) {
    if (std::optional<FreeTrace> trace = tracer.Attempt(use)) return *std::move(trace);
  }
}

}  // namespace kerf::tensor
