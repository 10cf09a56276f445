// The variables that a body assigns are further results of it, and so are its side outputs. Only
// tracing shows which those are, so a body that has any may be traced twice.
#include "kerf/tensor/control_flow.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/dependence.h"
#include "kerf/tensor/ops.h"
#include "tensor/lazy.h"
#include "tensor/trace.h"

namespace kerf {
namespace tensor {
namespace {

std::string Describe(const Values& values, size_t i) {
  return fmt::format("{} {}", DTypeName(values[i].dtype()), ShapeToString(values[i].shape()));
}

void CheckCarry(const Values& before, const Values& after) {
  if (before.size() != after.size()) {
    throw Error(
        fmt::format("A step takes {} states, but returns {}.", before.size(), after.size()));
  }
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i].type() == after[i].type()) continue;
    throw Error(fmt::format("A step must keep the type of state {}, but turns {} into {}.", i,
                            Describe(before, i), Describe(after, i)));
  }
}

// A step sees only its own instructions, so a gradient in it cannot go back through a carry into
// the steps before. `initial`, `before` and `after` are the carries, at the start and round a step.
void CheckGradientsStayInStep(std::string_view loop, const Trace::GradientRequest& request,
                              const Values& initial, const Values& before, const Values& after) {
  Values sources = request.xs;
  std::erase_if(sources, [&](ir::Value x) {
    return before.empty() || (x.producer() != nullptr && x.id() >= before[0].id());
  });
  Values carriers;
  for (size_t known = 0; known != sources.size();) {
    known = sources.size();
    const std::vector<bool> varies = ir::Varying(request.y.function(), sources);
    for (size_t i = 0; i < before.size(); ++i) {
      if (varies[before[i].id()] || !(varies[initial[i].id()] || varies[after[i].id()])) continue;
      sources.push_back(before[i]);
      carriers.push_back(before[i]);
    }
  }
  if (carriers.empty() || !ir::Varying(request.y.function(), carriers)[request.y.id()]) return;
  throw Error(fmt::format(
      "Grad inside a {0} cannot reach back into earlier steps, but its result depends on a carry "
      "that comes from what it varies. Take the gradient after the {0}, or put StopGradient on "
      "the carry to leave the earlier steps out.",
      loop));
}

// The variables that go through a region as the last of its values.
class Carried {
 public:
  // The values, and then the variables'.
  Values After(Values values) const {
    for (const Variable& variable : variables_) values.push_back(trace_.ValueOf(variable));
    return values;
  }

  void AssignFrom(const Values& values) const {
    auto value = values.end() - std::ssize(variables_);
    for (const Variable& variable : variables_) trace_.Assign(variable, *value++);
  }

  // Undoes the region's assignments, and notes the variables that were not carried.
  void RollBack() {
    for (const Trace::Assignment& undone : trace_.RollBack(checkpoint_)) {
      const auto is_it = [&](const Variable& other) { return other.Is(undone.variable); };
      if (std::ranges::none_of(seen_, is_it)) seen_.push_back(undone.variable);
    }
  }

  // Whether there were none. Otherwise they are carried when the region is traced again.
  bool Settle() {
    if (seen_.size() == variables_.size()) return true;
    if (!variables_.empty()) {
      throw Error(
          fmt::format("A loop or a branch makes the variable \"{}\" anew each time that it is "
                      "traced. Make it, or its "
                      "layer, outside.",
                      seen_.back().path()));
    }
    variables_ = seen_;
    trace_.gradients.resize(earlier_gradients_);
    return false;
  }

  void CheckGradients(std::string_view loop, const Values& initial, const Values& before,
                      const Values& after) const {
    for (size_t i = earlier_gradients_; i < trace_.gradients.size(); ++i)
      CheckGradientsStayInStep(loop, trace_.gradients[i], initial, before, after);
  }

 private:
  Trace& trace_ = *Trace::Current();
  const std::vector<size_t> checkpoint_ = trace_.Checkpoint();
  const size_t earlier_gradients_ = trace_.gradients.size();
  std::vector<Variable> variables_, seen_;
};

ir::Value ConditionOf(const Tensor& condition, std::string_view owner) {
  if (ElementCount(condition.shape()) == 1)
    return ir::Reshape(ValueOf(condition, DType::kBool), {});
  throw Error(fmt::format(
      "The condition of {} is one value, but has the shape {}. Take its Any or All, or choose "
      "for each element with Where.",
      owner, ShapeToString(condition.shape())));
}

Scanned TraceScan(const ScanStep& step, const Tensors& initial, const Tensors& xs, bool reverse) {
  Trace& trace = *Trace::Current();
  Carried carried;
  Tensors outputs;
  std::vector<SideOutput> sides;
  Values first, before, after;
  const auto traced_step = [&](const ir::ScanValues& given) {
    const Trace::Region region(trace);
    carried.AssignFrom(given.carries);
    const Scanned made = step(WrapLike(initial, given.carries), WrapLike(xs, given.sequences));
    CheckCarry(ValuesOf(WrapLike(initial, given.carries)), ValuesOf(made.carry));
    outputs = made.output;
    sides = region.side_outputs();
    Values emitted = ValuesOf(outputs);
    for (const SideOutput& side : sides) emitted.push_back(ValueOf(side.value));
    before = given.carries;
    after = carried.After(ValuesOf(made.carry));
    // A scan needs a result, and what the step assigns is not carried until it is traced again.
    if (after.empty() && emitted.empty()) emitted.push_back(ValueOf(0));
    return ir::ScanValues{after, emitted};
  };
  ir::ScanValues results;
  do {
    first = carried.After(ValuesOf(initial));
    results = ir::Scan({first, ValuesOf(xs)}, traced_step, reverse);
    carried.RollBack();
  } while (!carried.Settle());
  carried.CheckGradients("Scan", first, before, after);
  carried.AssignFrom(results.carries);
  trace.AddStacked(sides, results.sequences);
  return {WrapLike(initial, results.carries), WrapLike(outputs, results.sequences)};
}

void CheckBranchesAgree(const std::array<Tensors, 2>& outputs) {
  const auto structure = [](const Tensors& all) {
    return all.Map([](const Tensor& y) { return y.mask() ? 1 : 0; });
  };
  if (structure(outputs[0]) != structure(outputs[1]))
    throw Error(
        "The branches of Cond must return the same lists and maps of tensors, and mask the same "
        "ones.");
  const Values a = ValuesAndMasksOf(outputs[0]), b = ValuesAndMasksOf(outputs[1]);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].type() == b[i].type()) continue;
    throw Error(fmt::format(
        "The branches of Cond must agree in result {}, but give {} and {}. Cast or broadcast one.",
        i, Describe(a, i), Describe(b, i)));
  }
}

Tensors TraceCond(const Tensor& condition,
                  const std::array<std::function<Tensors()>, 2>& branches) {
  Trace& trace = *Trace::Current();
  const ir::Value flag = ConditionOf(condition, "Cond");
  Carried carried;
  std::array<Tensors, 2> outputs;
  // Those that are results in this attempt, and those that it has found. A branch gives zeros for
  // the other's.
  std::array<std::vector<SideOutput>, 2> expected, found;
  const auto traced_branch = [&](size_t taken) {
    const Trace::Region region(trace);
    outputs[taken] = branches[taken]().Map(
        [](const Tensor& y) { return Trace::Current()->Wrap(ValueOf(y), y.mask()); });
    if (taken == 1) CheckBranchesAgree(outputs);
    found[taken] = region.side_outputs();
    if (std::ranges::count(found[taken], SideOutput::kStacked, &SideOutput::kind) > 0)
      throw Error("A branch of Cond cannot add a metric. Return its values, and add them after.");
    Values results = ValuesAndMasksOf(outputs[taken]);
    for (const size_t branch : {0, 1}) {
      for (size_t i = 0; i < expected[branch].size(); ++i)
        results.push_back(ValueOf(branch == taken ? found[taken].at(i).value
                                                  : ZerosLike(expected[branch][i].value)));
    }
    results = carried.After(results);
    carried.RollBack();
    return results.empty() ? Values{flag} : results;
  };
  Values results;
  for (bool is_complete = false; !is_complete;) {
    expected = found;
    results = ir::If(flag, [&] { return traced_branch(0); }, [&] { return traced_branch(1); });
    is_complete = carried.Settle();
    for (const size_t branch : {0, 1})
      is_complete &= found[branch].size() == expected[branch].size();
  }
  carried.AssignFrom(results);
  size_t next = CountWithMasks(outputs[0]);
  for (SideOutput& side : ir::Join(found[0], found[1])) {
    side.value = Wrap(results[next++]);
    trace.side_outputs.push_back(side);
  }
  return WrapWithMasks(outputs[0], results);
}

// The condition is the first of the state, so that what it assigns is carried too.
Tensors TraceWhile(const std::function<Tensor(const Tensors&)>& condition,
                   const TensorFunction& body, const Tensors& initial,
                   std::optional<int64_t> maximum_iterations) {
  if (maximum_iterations.value_or(0) < 0)
    throw Error(
        fmt::format("maximum_iterations cannot be negative, but is {}.", *maximum_iterations));
  Trace& trace = *Trace::Current();
  const auto with_flag = [&](const Values& state) {
    return ir::Join({ConditionOf(condition(WrapLike(initial, state)), "While")}, state);
  };
  const auto own = [&](const Values& all) {
    return WrapLike(initial, {all.begin() + 1, all.end()});
  };
  const Values start = with_flag(ValuesOf(initial));
  Carried carried;
  Values first, before, after, results;
  const auto iterate = [&](const Values& given) {
    const Trace::Region region(trace);
    carried.AssignFrom(given);
    const Values next = ValuesOf(body(own(given)));
    CheckCarry(ValuesOf(own(given)), next);
    before = given;
    after = carried.After(with_flag(next));
    if (!region.side_outputs().empty())
      throw Error(
          "The body of While cannot add a loss or a metric. Sum it in the state, or use Scan.");
    return after;
  };
  do {
    first = carried.After(start);
    results =
        ir::While(first, [](const Values& state) { return state[0]; }, iterate, maximum_iterations);
    carried.RollBack();
  } while (!carried.Settle());
  carried.CheckGradients("While", first, before, after);
  carried.AssignFrom(results);
  return own(results);
}

}  // namespace

Tensors Cond(const Tensor& condition, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  return InTrace([&] { return TraceCond(condition, {if_true, if_false}); });
}

Tensors While(const std::function<Tensor(const Tensors&)>& condition, const TensorFunction& body,
              const Tensors& initial, std::optional<int64_t> maximum_iterations) {
  return InTrace([&] { return TraceWhile(condition, body, initial, maximum_iterations); });
}

}  // namespace tensor

Scanned Scan(const ScanStep& step, const Tensors& initial, const Tensors& xs, bool reverse) {
  const Tensors both = tensor::InTrace([&] {
    const auto [carry, output] = tensor::TraceScan(step, initial, xs, reverse);
    return Tensors{carry, output};
  });
  return {both.at(0), both.at(1)};
}

}  // namespace kerf
