#include "tests/runtime/oracle.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>

#include "ir/text.h"
#include "passes/differentiate.h"
#include "runtime/compiler.h"

namespace kerf::runtime {
namespace {

testing::AssertionResult Agree(const Array& got, const Array& want) {
  if (got.shape() != want.shape()) return testing::AssertionFailure() << "the shapes differ";
  if (!IsFloat(want.dtype())) {
    if (got.ToVector<int64_t>() == want.ToVector<int64_t>()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the integers differ";
  }
  const std::vector<double> actual = got.ToVector<double>();
  const std::vector<double> expected = want.ToVector<double>();
  double largest = 1;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= 1e-4 * largest) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

codegen::Machine MachineFor(const Setting& setting) {
  const bool is_wide = setting.isa == "avx512";
  setenv("KERF_MAX_ISA", is_wide ? "" : setting.isa.c_str(), /*replace=*/1);
  codegen::Machine machine = codegen::HostMachine(setting.threads);
  unsetenv("KERF_MAX_ISA");
  machine.cache_bytes = setting.cache_bytes;
  if (is_wide) {
    machine.vector_bytes = 64;
    machine.vector_registers = 32;
    machine.has_masks = true;
  }
  return machine;
}

}  // namespace

Oracle::Oracle(const RandomProgram& program) : program_(program) {
  for (const Array& argument : program.arguments) {
    widened_.push_back(IsFloat(argument.dtype()) ? argument.AsType(DType::kFloat64) : argument);
  }
  want_ = ir::Interpret(*ir::InFloat64(*passes::Differentiate(*program.function)), widened_);
}

std::string Oracle::ExpectMatch(const Setting& setting) const {
  const ir::Function& function = *program_.function;
  std::vector<Array> inputs;
  std::vector<std::shared_ptr<Storage>> variables, by_id(function.value_count());
  for (size_t i = 0; const auto& [value, name, is_variable] : function.parameters()) {
    const Array argument = program_.arguments[i++].Clone();
    if (is_variable) {
      by_id[value.id()] = variables.emplace_back(std::make_shared<Storage>(argument));
    } else {
      inputs.push_back(argument);
    }
  }
  Compiler compiler(
      {.backend = setting.backend, .cache = false, .disabled_passes = setting.disabled_passes},
      MachineFor(setting));
  const auto planned = compiler.Plan(function);
  const auto executable = NativeExecutable(SignatureOf(function), compiler.Link(planned));
  const auto got = Checked(executable->Call(*Checked(executable->Bind(variables)), inputs));

  std::string text = ir::Print(*planned);
  SCOPED_TRACE(text);
  for (size_t i = 0; i < want_.results.size(); ++i) {
    EXPECT_TRUE(Agree(got[i], want_.results[i])) << "in result " << i;
  }
  std::vector<const Array*> after(function.value_count());
  for (size_t i = 0; i < want_.updates.size(); ++i) {
    after[function.updates()[i].variable.id()] = &want_.updates[i];
  }
  auto input = inputs.begin();
  for (size_t i = 0; i < widened_.size(); ++i) {
    const int id = function.parameters()[i].value.id();
    EXPECT_TRUE(
        Agree(by_id[id] ? by_id[id]->contents() : *input++, after[id] ? *after[id] : widened_[i]))
        << "in parameter " << i << " afterwards";
  }
  return text;
}

}  // namespace kerf::runtime
