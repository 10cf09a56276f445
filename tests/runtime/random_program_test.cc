// Holds compiled random programs to the interpreter in f64. KERF_SEEDS=FIRST,COUNT picks others.
#include "tests/runtime/random_program.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "ir/text.h"
#include "passes/differentiate.h"
#include "runtime/compiler.h"
#include "tests/runtime/oracle.h"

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

// The lists' lengths have no common factor, so seeds go through every combination.
Setting SettingFor(uint32_t seed) {
  constexpr std::array kBackends = {Backend::kAuto, Backend::kLlvm, Backend::kOneDnn,
                                    Backend::kLlvm};
  constexpr std::array kInstructionSets = {"", "avx2", "avx512", "sse4", ""};
  constexpr std::array kCacheBytes = {1 << 20, 256, 1 << 20, 1 << 10, 1 << 20, 4 << 10, 64};
  const auto pick = [&](const auto& list) { return list[seed % list.size()]; };
  return {pick(kBackends), pick(std::array{1, 2, 3}), pick(kInstructionSets), pick(kCacheBytes)};
}

TEST(RandomPrograms, CompileToWhatTheInterpreterComputes) {
  const auto [first, count] = ChosenSeeds();
  for (uint32_t seed = first; seed < first + count; ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    EXPECT_NO_THROW(Oracle(program).ExpectMatch(SettingFor(seed)));
    ASSERT_FALSE(HasFailure()) << "Seed " << seed << ":\n" << ir::Print(*program.function);
  }
}

TEST(RandomPrograms, NeedNoOptionalPass) {
  std::vector<std::string> optional;
  for (const passes::Pass& pass : passes::Pipeline({})) {
    if (!pass.is_required) optional.emplace_back(pass.name);
  }
  for (uint32_t seed = 0; seed < 12 * optional.size(); ++seed) {
    Setting setting = SettingFor(seed / optional.size());
    setting.disabled_passes = {optional[seed % optional.size()]};
    EXPECT_NO_THROW(Oracle(GenerateProgram(seed)).ExpectMatch(setting));
    ASSERT_FALSE(HasFailure()) << "Seed " << seed << " without " << setting.disabled_passes[0];
  }
}

TEST(RandomPrograms, PrintAndParseToAFixedPointAtEveryStage) {
  const auto reprint = [](std::string_view stage, const ir::Function& function, double /*time*/) {
    const std::string text = ir::Print(function);
    const auto parsed = ir::Parse(text);
    ASSERT_TRUE(parsed.ok()) << stage << ": " << parsed.status();
    ASSERT_EQ(ir::Print(**parsed), text) << stage;
  };
  for (uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    const Compiler compiler({SettingFor(seed).backend});
    EXPECT_TRUE(
        passes::RunPasses(*GenerateProgram(seed).function, compiler.passes(), reprint).ok());
  }
}

TEST(RandomPrograms, UseEveryOpThatATraceCanHold) {
  std::set<ir::Op> seen = {ir::Op::kReorder, ir::Op::kCopy, ir::Op::kFusion, ir::Op::kPrepare,
                           ir::Op::kWinogradConv};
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
