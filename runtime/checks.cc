#include "runtime/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>
#include <utility>
#include <vector>

#include "ir/buffer.h"
#include "ir/interpreter.h"
#include "ir/text.h"

namespace kerf::runtime {
namespace {

using ir::Instruction;
using Arrays = std::vector<Array>;

// As the conformance cases allow a whole model.
constexpr double kRelativeTolerance = 1e-4, kAbsoluteTolerance = 1e-6;

// For each place along each axis, what it adds to an element's position in memory.
std::vector<ir::Dims> Offsets(const ir::Type& type) {
  std::vector<ir::Dims> offsets, rests;
  for (const int64_t size : type.shape) {
    offsets.emplace_back(size);
    rests.push_back(ir::AxesBesides(size));
  }
  int64_t stride = 1;
  const auto add_level = [&](int64_t axis, int64_t size) {
    for (size_t i = 0; i < rests[axis].size(); ++i) {
      offsets[axis][i] += rests[axis][i] % size * stride;
      rests[axis][i] /= size;
    }
    stride *= size;
  };
  for (const auto& [axis, size] : std::views::reverse(type.layout.blocks)) add_level(axis, size);
  for (const int64_t axis : std::views::reverse(type.layout.order))
    add_level(axis, rests[axis].back() + 1);
  return offsets;
}

// A row-major copy.
Array Unpacked(const ir::Type& type, void* memory) {
  if (type.layout.row_major()) return Array::Borrow(type.shape, type.dtype, memory).Clone();
  const std::vector<ir::Dims> offsets = Offsets(type);
  const size_t width = ByteSize(type.dtype);
  Array array = Array::Uninitialized(type.shape, type.dtype);
  for (int64_t i = 0; i < array.size(); ++i) {
    int64_t position = 0;
    for (int64_t axis = type.rank() - 1, rest = i; axis >= 0; rest /= type.shape[axis--]) {
      position += offsets[axis][rest % type.shape[axis]];
    }
    std::memcpy(array.bytes() + i * width, static_cast<std::byte*>(memory) + position * width,
                width);
  }
  return array;
}

Arrays Unpacked(const std::vector<ir::Value>& values, void* const* memory) {
  Arrays arrays;
  for (const ir::Value value : values) arrays.push_back(Unpacked(value.type(), *memory++));
  return arrays;
}

template <typename Predicate>
bool HoldsAny(const Arrays& arrays, Predicate is) {
  return std::ranges::any_of(arrays, [&](const Array& array) {
    if (array.dtype() == DType::kFloat32) return std::ranges::any_of(array.values<float>(), is);
    return array.dtype() == DType::kFloat64 && std::ranges::any_of(array.values<double>(), is);
  });
}

bool HoldsNan(const Arrays& arrays) {
  return HoldsAny(arrays, [](auto x) { return std::isnan(x); });
}
bool HoldsInfinity(const Arrays& arrays) {
  return HoldsAny(arrays, [](auto x) { return std::isinf(x); });
}

// An infinity that comes from a constant is meant, as in a mask, and so is one that is handed on.
void CheckFinite(const Instruction& step, const Arrays& operands, const Arrays& results) {
  const bool has_nan = HoldsNan(results);
  if (!has_nan && (!HoldsInfinity(results) || HoldsInfinity(operands))) return;
  const auto is_at_fault = [&](const Arrays& made) {
    return has_nan ? HoldsNan(made) : HoldsInfinity(made);
  };
  const Instruction* culprit = &step;
  if (step.op == ir::Op::kFusion) {
    Arrays values(step.body->value_count());
    for (size_t i = 0; i < operands.size(); ++i)
      values[step.body->parameters()[i].value.id()] = operands[i];
    for (const Instruction& op : step.body->instructions()) {
      Arrays given;
      for (const ir::Value operand : op.operands) given.push_back(values[operand.id()]);
      const Arrays made = ir::Evaluate(op, given);
      if (is_at_fault(made) && op.op == ir::Op::kConstant) return;
      if (is_at_fault(made) && culprit == &step) culprit = &op;
      for (size_t i = 0; i < made.size(); ++i) values[op.results[i].id()] = made[i];
    }
  }
  throw Error(fmt::format(
      "The first {} is in the {} of {:?}. {}", has_nan ? "NaN" : "infinity", Name(culprit->op),
      culprit->scope,
      HoldsNan(operands) || HoldsInfinity(operands)
          ? "Its inputs or weights are not all finite: look at the data and the model's file."
          : "Its inputs and weights are finite: look at their range, or lower the learning rate."));
}

void CheckAgainstInterpreter(const Instruction& step, const Arrays& operands,
                             const Arrays& results) {
  const Arrays reference = ir::Evaluate(step, operands);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::vector<double> got = results[i].ToVector<double>(),
                              want = reference[i].ToVector<double>();
    double largest = 0;
    for (const double x : want)
      largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
    const double limit =
        IsFloat(results[i].dtype()) ? kRelativeTolerance * largest + kAbsoluteTolerance : 0;
    const auto agree = [&](double x, double y) {
      return x == y || std::abs(x - y) <= limit || (std::isnan(x) && std::isnan(y));
    };
    const auto [x, y] = std::ranges::mismatch(got, want, agree);
    if (x == got.end()) continue;
    throw Error(fmt::format(
        "{:?} is the first layer to depart from the interpreter. Element {} of its {}, by the "
        "kernel \"{}\", is {:.7g} "
        "and not {:.7g}. Either its sums cancel beyond what floats hold, or the kernel is wrong: "
        "try another backend.",
        step.scope, x - got.begin(), ir::Summary(step), step.attributes.kernel, *x, *y));
  }
}

}  // namespace

Probe CheckingProbe(std::shared_ptr<const ir::Function> planned, const RuntimeOptions& options) {
  if (!options.check && !options.check_finite) return nullptr;
  std::vector<const Instruction*> steps = ir::AllSteps(*planned);
  return [planned = std::move(planned), steps = std::move(steps), options](
             int64_t number, bool is_after, void* const* arguments) {
    const Instruction& step = *steps[number];
    if (step.op != ir::Op::kFusion && step.op != ir::Op::kHostCall) return;
    // Results may overwrite them. A host call may run other programs in between.
    thread_local std::vector<std::pair<const Instruction*, Arrays>> pending;
    // A step that failed never reached its second probe.
    const auto own = std::ranges::find(pending, &step, &decltype(pending)::value_type::first);
    const Arrays operands = own != pending.end() ? std::move(own->second) : Arrays();
    pending.erase(own, pending.end());
    if (!is_after) return pending.push_back({&step, Unpacked(step.operands, arguments)});
    const Arrays results = Unpacked(step.results, arguments + operands.size());
    if (options.check_finite) CheckFinite(step, operands, results);
    if (options.check && step.op == ir::Op::kFusion)
      CheckAgainstInterpreter(step, operands, results);
  };
}

}  // namespace kerf::runtime
