// A quick run of what ./dev random does at length. That also shrinks a seed that fails here.
#include "tests/runtime/random_program.h"

#include <gtest/gtest.h>

#include <set>

#include "ir/buffer.h"
#include "ir/text.h"
#include "passes/differentiate.h"
#include "runtime/compiler.h"
#include "tests/runtime/oracle.h"
#include "tests/runtime/shrink.h"

namespace kerf::runtime {
namespace {

constexpr uint32_t kSeeds = 400;

TEST(RandomPrograms, MatchTheInterpreterAndFiniteDifferences) {
  for (uint32_t seed = 0; seed < kSeeds; ++seed) {
    const RandomProgram program = GenerateForSeed(seed);
    ASSERT_EQ(Oracle(program).CheckAll(SettingFor(seed)), "") << "Seed " << seed;
  }
}

TEST(RandomPrograms, ShrinkToTheOpAtFault) {
  const auto has_a_dot = [](const RandomProgram& program) {
    return std::ranges::count(program.function->instructions(), ir::Op::kDot,
                              &ir::Instruction::op) > 0;
  };
  int shrunk = 0;
  for (uint32_t seed = 0; seed < 20; ++seed) {
    RandomProgram program = GenerateProgram(seed);
    if (!has_a_dot(program)) continue;
    program = Shrink(std::move(program), has_a_dot);
    EXPECT_EQ(program.function->instructions().size(), 1) << ir::Print(*program.function);
    EXPECT_EQ(Oracle(program).CheckCompiled(SettingFor(seed)), "");
    ++shrunk;
  }
  EXPECT_GT(shrunk, 0);
}

TEST(RandomPrograms, NeedNoOptionalPass) {
  std::vector<std::string> optional;
  for (const passes::Pass& pass : passes::Pipeline({})) {
    if (!pass.is_required) optional.emplace_back(pass.name);
  }
  for (uint32_t seed = 0; seed < 12 * optional.size(); ++seed) {
    Setting setting = SettingFor(seed / optional.size());
    setting.disabled_passes = {optional[seed % optional.size()]};
    ASSERT_EQ(Oracle(GenerateProgram(seed)).CheckCompiled(setting), "")
        << "Seed " << seed << " without " << setting.disabled_passes[0];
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
  for (uint32_t seed = 0; seed < kSeeds && seen.size() < ir::kOpCount; ++seed) {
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

// Some are chosen only for large shapes, which a generator of small programs would never meet.
TEST(RandomPrograms, ReachEveryKindOfGeneratedKernel) {
  std::set<std::pair<ir::Op, std::string>> missing = {{ir::Op::kDot, "tiles"},
                                                      {ir::Op::kDot, "long sums"},
                                                      {ir::Op::kConv, "tiles"},
                                                      {ir::Op::kConv, "channelwise"},
                                                      {ir::Op::kConvInputGrad, "channelwise"},
                                                      {ir::Op::kConvKernelGrad, "tiles"},
                                                      {ir::Op::kConvKernelGrad, "long sums"},
                                                      {ir::Op::kConvKernelGrad, "winograd 2x2"},
                                                      {ir::Op::kConvKernelGrad, "winograd 4x4"},
                                                      {ir::Op::kWinogradConv, "winograd 2x2"},
                                                      {ir::Op::kWinogradConv, "winograd 4x4"}};
  const Compiler compiler({Backend::kLlvm});
  for (uint32_t seed = 0; seed < 5 * kSeeds && !missing.empty(); ++seed) {
    const auto plan = compiler.Plan(*GenerateForSeed(seed).function);
    for (const ir::Instruction* step : ir::AllSteps(*plan)) {
      std::erase_if(missing, [&](const auto& kind) {
        return step->attributes.kernel.starts_with("llvm " + kind.second) &&
               std::ranges::count(step->body->instructions(), kind.first, &ir::Instruction::op) > 0;
      });
    }
  }
  for (const auto& [op, kernel] : missing) ADD_FAILURE() << kernel << " for " << Name(op);
}

}  // namespace
}  // namespace kerf::runtime
