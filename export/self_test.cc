#include "export/self_test.h"

#include <algorithm>
#include <cmath>

#include "ir/widening.h"
#include "runtime/compiler.h"

namespace kerf::aot {
namespace {

// Of each output, for the self-test, which allows for another machine's rounding.
constexpr int64_t kMostAnswers = 16;
constexpr double kSelfTestTolerance = 1e-3;
// Where a model magnifies rounding errors, the tolerance grows by as much as the answer moves
// when the inputs move by this fraction, which is about 100 units in the last place.
constexpr double kNudge = 1e-5;

Array FromNumbers(const std::vector<double>& numbers, DType dtype) {
  if (dtype != DType::kString) return Array({std::ssize(numbers)}, numbers).AsType(dtype);
  std::vector<std::string> texts;
  texts.reserve(numbers.size());
  for (const double size : numbers)
    texts.emplace_back(standalone::kSampleText, static_cast<size_t>(size));
  return Array::Strings(texts);
}

std::vector<Array> AsNumbers(std::vector<Array> arrays) {
  for (Array& array : arrays) {
    if (array.dtype() != DType::kString) continue;
    std::vector<uint64_t> sizes;
    for (const StringRef& text : array.values<StringRef>()) sizes.push_back(text.size);
    array = Array(array.shape(), sizes);
  }
  return arrays;
}

std::vector<Array> SelfTestSample(const std::vector<ir::Type>& types, double nudge) {
  std::vector<Array> inputs;
  for (const ir::Type& type : types) {
    const bool is_float = IsFloat(type.dtype);
    std::vector<double> sample(type.size());
    for (int64_t i = 0; i < type.size(); ++i) {
      sample[i] = standalone::SampleElement(std::ssize(inputs), i, is_float);
      if (is_float) sample[i] *= i % 2 == 0 ? 1 + nudge : 1 - nudge;
    }
    inputs.push_back(FromNumbers(sample, type.dtype).Reshape(type.bounds()));
  }
  return inputs;
}

// Another machine's rounding may tip a value over to the next of a narrow type.
double SelfTestTolerance(const ir::Function& function, DType precision) {
  const auto for_digits = [](DType dtype) { return std::ldexp(4, 1 - InfoOf(dtype).digits); };
  double tolerance = std::max(kSelfTestTolerance, for_digits(precision));
  for (const ir::Instruction& instruction : function.instructions()) {
    for (const ir::Value x : instruction.results) {
      const bool is_quantized = ir::IsByte(x.dtype()) && instruction.op == ir::Op::kConvert &&
                                IsFloat(instruction.operands[0].dtype());
      if (IsFloat(x.dtype()) || is_quantized)
        tolerance = std::max(tolerance, for_digits(x.dtype()));
    }
  }
  return tolerance;
}

}  // namespace

int64_t MostAnswers(const ExportedStep& step) {
  int64_t count = 0;
  for (const ir::Value result : step.function->results())
    count += std::min(result.type().size(), kMostAnswers);
  return count;
}

std::vector<standalone::Answer> SelfTestAnswers(const ExportedStep& step, DType precision,
                                                const codegen::Machine& target) {
  runtime::Compiler compiler({.backend = Backend::kLlvm, .winograd = false, .cache = false},
                             codegen::EmulatedHere(target));
  const std::shared_ptr<const ir::Function> planned = compiler.Plan(*step.function);
  const auto executable =
      runtime::NativeExecutable(runtime::SignatureOf(*planned), compiler.Link(planned));
  Variables variables = step.variables;
  const std::vector<bool>& updated = executable->signature().updated;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (updated[i])
      variables[i] = std::make_shared<runtime::Storage>(variables[i]->contents().Clone());
  }
  const std::unique_ptr<runtime::Runner> runner = runtime::Checked(executable->Bind(variables));
  const auto predict = [&](double nudge) {
    for (size_t i = 0; i < variables.size(); ++i) {
      if (updated[i]) variables[i]->Replace(step.variables[i]->contents().Clone());
    }
    return executable->Call(*runner, SelfTestSample(executable->signature().inputs, nudge));
  };
  const auto results = predict(0), nearby = predict(kNudge);
  const double fraction = SelfTestTolerance(*step.function, precision);
  std::vector<standalone::Answer> answers;
  if (absl::IsUnknown(results.status())) return answers;  // A check refuses the sample.
  const std::vector<Array> nudged = AsNumbers(runtime::Checked(nearby.ok() ? nearby : results));
  for (int64_t output = 0; const Array& result : AsNumbers(runtime::Checked(results))) {
    double largest = 1e-3;
    for (const double x : result.ToVector<double>())
      largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
    for (int64_t i = 0, count = std::min(result.size(), kMostAnswers); i < count; ++i) {
      const int64_t position = (i + 1) * result.size() / count - 1;
      const double value = result.At(position), moved = nudged[output].At(position);
      if (std::isnan(value) != std::isnan(moved)) continue;
      const double tolerance = (IsFloat(result.dtype()) ? fraction * largest : 0) +
                               (value == moved ? 0 : std::abs(value - moved));
      answers.push_back({output, position, value, tolerance});
    }
    ++output;
  }
  return answers;
}

}  // namespace kerf::aot
