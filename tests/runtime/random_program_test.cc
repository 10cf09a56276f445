// Holds compiled random programs to the interpreter in f64. KERF_SEEDS=FIRST,COUNT picks others.
#include "tests/runtime/random_program.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "ir/interpreter.h"
#include "ir/text.h"
#include "passes/differentiate.h"
#include "runtime/compile.h"

namespace kerf::runtime {
namespace {

struct Seeds {
  uint32_t first = 0;
  uint32_t count = 400;
};

Seeds ChosenSeeds() {
  Seeds seeds;
  if (const char* text = std::getenv("KERF_SEEDS"))
    std::sscanf(text, "%u,%u", &seeds.first, &seeds.count);
  return seeds;
}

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

void ExpectCompiledMatchesInterpreter(const RandomProgram& program, const RuntimeOptions& options) {
  const ir::Function& function = *program.function;
  std::vector<Array> widened, inputs;
  std::vector<std::shared_ptr<Storage>> variables, by_id(function.value_count());
  for (const auto& [value, name, is_variable] : function.parameters()) {
    const Array& argument = program.arguments[widened.size()];
    widened.push_back(IsFloat(argument.dtype()) ? argument.AsType(DType::kFloat64) : argument);
    if (is_variable) {
      by_id[value.id()] = variables.emplace_back(std::make_shared<Storage>(argument.Clone()));
    } else {
      inputs.push_back(argument.Clone());
    }
  }
  const ir::Outcome want = ir::Interpret(*ir::InFloat64(*passes::Differentiate(function)), widened);

  const auto executable = Compile(function, options);
  ASSERT_TRUE(executable.ok()) << executable.status();
  const auto got = (*executable)->Call(*(*executable)->Bind(variables).value(), inputs);
  ASSERT_TRUE(got.ok()) << got.status();
  for (size_t i = 0; i < want.results.size(); ++i) {
    EXPECT_TRUE(Agree((*got)[i], want.results[i])) << "in result " << i;
  }
  std::vector<const Array*> after(function.value_count());
  for (size_t i = 0; i < want.updates.size(); ++i) {
    after[function.updates()[i].variable.id()] = &want.updates[i];
  }
  auto input = inputs.begin();
  for (size_t i = 0; i < widened.size(); ++i) {
    const int id = function.parameters()[i].value.id();
    EXPECT_TRUE(
        Agree(by_id[id] ? by_id[id]->contents() : *input++, after[id] ? *after[id] : widened[i]))
        << "in parameter " << i << " afterwards";
  }
}

TEST(RandomPrograms, CompileToWhatTheInterpreterComputes) {
  const auto [first, count] = ChosenSeeds();
  for (uint32_t seed = first; seed < first + count; ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    const RuntimeOptions options = {seed % 2 == 0 ? Backend::kAuto : Backend::kOneDnn,
                                    1 + static_cast<int>(seed % 3)};
    ExpectCompiledMatchesInterpreter(program, options);
    ASSERT_FALSE(HasFailure()) << "Seed " << seed << ":\n"
                               << ProgramText(*program.function, {}, "simplify").value_or("")
                               << "became\n"
                               << ProgramText(*program.function, options).value_or("");
  }
}

TEST(RandomPrograms, PrintAndParseToAFixedPointAtEveryEnd) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    for (const char* after : {"trace", ""}) {
      const std::string text = ProgramText(*program.function, {}, after).value();
      const auto parsed = ir::Parse(text);
      ASSERT_TRUE(parsed.ok()) << parsed.status();
      ASSERT_EQ(ir::Print(**parsed), text);
    }
  }
}

TEST(RandomPrograms, UseEveryOpThatATraceCanHold) {
  std::set<ir::Op> seen = {ir::Op::kReorder, ir::Op::kCopy, ir::Op::kFusion, ir::Op::kPrepare};
  for (uint32_t seed = 0; seed < Seeds().count && seen.size() < ir::kOpCount; ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    const auto differentiated = passes::Differentiate(*program.function);
    for (const ir::Function* function : {program.function.get(), differentiated.get()}) {
      for (const ir::Instruction& instruction : function->instructions())
        seen.insert(instruction.op);
    }
  }
  for (int op = 0; op < ir::kOpCount; ++op) {
    EXPECT_TRUE(seen.contains(static_cast<ir::Op>(op))) << Name(static_cast<ir::Op>(op));
  }
}

}  // namespace
}  // namespace kerf::runtime
