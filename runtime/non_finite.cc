#include "runtime/non_finite.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "ir/buffer.h"
#include "ir/interpreter.h"
#include "kerf/base/error.h"
#include "runtime/compile.h"

namespace kerf::runtime {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Phase;
using Arrays = std::vector<Array>;
using Test = bool (*)(double);

thread_local std::optional<int64_t> faulty_sample;

bool IsNan(double x) { return std::isnan(x); }
bool IsInfinite(double x) { return std::isinf(x); }
bool IsNotFinite(double x) { return !std::isfinite(x); }

struct Element {
  size_t array;
  int64_t position;
};

std::optional<Element> Find(const Arrays& arrays, Test is) {
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!IsFloat(arrays[i].dtype())) continue;
    const std::vector<double> numbers = arrays[i].ToVector<double>();
    if (const auto found = std::ranges::find_if(numbers, is); found != numbers.end())
      return Element{i, found - numbers.begin()};
  }
  return std::nullopt;
}

bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

class Diagnosis {
 public:
  // Runs the kernel's ops again, one by one.
  Diagnosis(const KernelRun& run, Test is_at_fault)
      : run_(run),
        op_(&run.launch),
        made_(run.results),
        at_(Find(made_, is_at_fault).value_or(Element())) {
    if (run.launch.op != Op::kFusion) return;
    const ir::Function& body = run.launch.body();
    values_.resize(body.value_count());
    for (size_t i = 0; i < run.operands.size(); ++i)
      values_[body.parameters()[i].value.id()] = run.operands[i];
    std::vector<bool> from_gradient(body.value_count());
    for (const Instruction& op : body.instructions()) {
      const bool follows = !ir::ScopeParts(op.scope).differentiated.empty() ||
                           std::ranges::any_of(op.operands, [&](ir::Value x) -> bool {
                             return from_gradient[x.id()];
                           });
      for (const ir::Value y : op.results) from_gradient[y.id()] = follows;
      const Arrays made = ir::Evaluate(op, OperandsOf(op));
      for (size_t i = 0; i < made.size(); ++i) values_[op.results[i].id()] = made[i];
      const std::optional<Element> found = Find(made, is_at_fault);
      is_meant_ = is_meant_ || (found && op.op == Op::kConstant);
      if (found && op_ == &run.launch) op_ = &op, made_ = made, at_ = *found;
    }
    // A NaN is mostly made of an infinity.
    while (const Instruction* earlier = MakerOfInfiniteOperand())
      op_ = earlier, made_ = {values_[earlier->result().id()]};
    updates_ = updates_ || (op_ != &run.launch && from_gradient[op_->result().id()]);
  }

  bool is_meant() const { return is_meant_; }

  std::string Message() const {
    const ir::ScopeParts scope(op_->scope);
    const bool is_backward = !scope.differentiated.empty();
    const Phase phase =
        is_backward ? Phase::kBackward : (updates_ ? Phase::kUpdate : Phase::kForward);
    const Shape& shape = made_[at_.array].shape();
    const bool sums_samples =
        is_backward &&
        (IsReduction(op_->op) || op_->op == Op::kConvKernelGrad || op_->op == Op::kScatterAdd ||
         (op_->op == Op::kDot && ir::Contains(op_->as<ir::DotAxes>().lhs_contract, 0)));
    // A recurrent layer puts the steps first, and they may be as many as the samples.
    const bool is_ambiguous = shape.size() == 3 && shape[1] == run_.batch && run_.batch > 1;
    faulty_sample = phase == Phase::kUpdate || sums_samples || is_ambiguous
                        ? std::nullopt
                        : SampleOf(shape, at_.position);
    std::string cause = GivenByCaller();
    if (cause.empty()) cause = Computed(scope.differentiated);
    return fmt::format(
        "The first {} is in the {}{} of {:?}{}{}. {}",
        IsNan(made_[at_.array].At(at_.position)) ? "NaN" : "infinity",
        is_backward ? "gradient of the " : "", is_backward ? scope.differentiated : Name(op_->op),
        scope.layer,
        phase == Phase::kUpdate ? ", in the update of the weights"
                                : (run_.trains ? fmt::format(", in the {} pass", Name(phase)) : ""),
        faulty_sample ? fmt::format(", at index {} of the batch", *faulty_sample) : "", cause);
  }

 private:
  Arrays OperandsOf(const Instruction& op) const {
    if (&op == &run_.launch) return run_.operands;
    Arrays operands;
    for (const ir::Value x : op.operands) operands.push_back(values_[x.id()]);
    return operands;
  }

  // Of an elementwise op, at the faulty element.
  std::vector<double> Numbers() const {
    std::vector<double> numbers;
    for (const Array& x : IsElementwise(op_->op) ? OperandsOf(*op_) : Arrays())
      numbers.push_back(x.At(x.rank() == 0 ? 0 : at_.position));
    return numbers;
  }

  const Instruction* MakerOfInfiniteOperand() const {
    const std::vector<double> numbers = Numbers();
    for (size_t i = 0; i < numbers.size(); ++i) {
      const ir::Value x = op_->operands[i];
      if (IsInfinite(numbers[i]) && x.producer() != nullptr && IsElementwise(x.producer()->op) &&
          x.rank() == op_->result().rank())
        return x.producer();
    }
    return nullptr;
  }

  std::optional<int64_t> SampleOf(const Shape& shape, int64_t position) const {
    if (shape.empty() || shape[0] != run_.batch || run_.batch == 0) return std::nullopt;
    return position / (ElementCount(shape) / run_.batch);
  }

  // Empty unless an input or a weight was not finite to begin with.
  std::string GivenByCaller() const {
    for (size_t i = 0; i < run_.operands.size(); ++i) {
      const ir::Value source = BufferOf(run_.sources[i]);
      const std::optional<Element> found = Find({run_.operands[i]}, IsNotFinite);
      if (!found || (source.producer() != nullptr && source.producer()->op != Op::kPrepare))
        continue;
      const double number = run_.operands[i].At(found->position);
      const ir::Parameter* const given = ParameterBehind(source);
      const std::string name =
          given == nullptr || given->name.empty() ? "" : fmt::format(" {:?}", given->name);
      if (given == nullptr || given->is_variable)
        return fmt::format(
            "The weight{} holds {} already. Go back to weights from before they diverged.", name,
            number);
      faulty_sample = SampleOf(run_.operands[i].shape(), found->position);
      return fmt::format(
          "The input{} holds {}. Fill that gap in the data, or leave the sample out.", name,
          number);
    }
    return "";
  }

  std::string Computed(std::string_view differentiated) const {
    const std::vector<double> numbers = Numbers();
    const std::string_view name = Name(op_->op);
    const std::string what =
        numbers.empty() ? ""
                        : fmt::format("It computes {}({:.6g}). ", name, fmt::join(numbers, ", "));
    if (numbers.empty() ? Find(OperandsOf(*op_), IsNotFinite).has_value()
                        : std::ranges::any_of(numbers, IsNotFinite))
      return what +
             "Its operand is infinite already, as a mask's may be. Use a large finite number "
             "there, such as 1e9.";
    const bool divides_by_zero = IsAmong(name, {"div", "rem"}) && numbers[1] == 0;
    const bool has_no_value =
        IsAmong(name, {"log", "log1p", "sqrt", "rsqrt", "asin", "acos", "acosh", "atanh"}) ||
        (name == "pow" && numbers[0] <= 0);
    if (!differentiated.empty() && (divides_by_zero || has_no_value)) {
      return what + fmt::format(
                        "The slope of {} is not finite at that point, whatever the learning rate. "
                        "Keep its operand away from it, as in sqrt(x + 1e-7).",
                        differentiated);
    }
    if (divides_by_zero) return what + "Add a small number to the divisor, such as 1e-7.";
    if (has_no_value)
      return what + fmt::format(
                        "Keep its operand where {} is defined: clip it, or add a small number such "
                        "as 1e-7.",
                        name);
    return what +
           (run_.trains
                ? "The numbers have grown too large. Scale the inputs and the targets, lower the "
                  "learning rate, or clip the gradients."
                : "The numbers have grown too large. Scale the inputs as they were in training.");
  }

  const KernelRun& run_;
  Arrays values_;  // By id in the kernel's body.
  const Instruction* op_;
  Arrays made_;  // By that op.
  Element at_;
  bool is_meant_ = false;
  bool updates_ = run_.phase == Phase::kUpdate;  // An update may be fused into its gradient.
};

bool HandsOnInfinity(const KernelRun& run) {
  for (size_t i = 0; i < run.operands.size(); ++i) {
    const ir::Parameter* const given = ParameterBehind(run.sources[i]);
    const bool is_input =
        given != nullptr && !given->is_variable && &given->value.function() == &run.program;
    if (!is_input && Find({run.operands[i]}, IsInfinite)) return true;
  }
  return false;
}

}  // namespace

void CheckFinite(const KernelRun& run) {
  const bool has_nan = Find(run.results, IsNan).has_value();
  if (!has_nan && (!Find(run.results, IsInfinite) || HandsOnInfinity(run))) return;
  if (const Diagnosis diagnosis(run, has_nan ? IsNan : IsInfinite); !diagnosis.is_meant())
    throw Error(diagnosis.Message());
}

std::optional<int64_t> TakeFaultySample() { return std::exchange(faulty_sample, std::nullopt); }

}  // namespace kerf::runtime
