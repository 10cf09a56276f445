// A quick run of what ./dev random does at length. That also shrinks a seed that fails here.
#include "tests/runtime/random_program.h"

#include <gtest/gtest.h>

#include <set>

#include "ir/buffer.h"
#include "ir/index_map.h"
#include "ir/interpreter.h"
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

TEST(RandomPrograms, MatchTheInterpreterAtEverySizeOfOneCompilation) {
  uint32_t ran = 0;
  for (uint32_t seed = 0; seed < kSeeds / 2; ++seed) {
    bool has_run = false;
    if (const auto free = WithFreeSizes(GenerateForSeed(seed), seed)) {
      ASSERT_EQ(CheckAtEachSize(*free, SettingFor(seed), &has_run), "") << "Seed " << seed;
    }
    ran += has_run ? 1 : 0;
  }
  EXPECT_GT(ran, kSeeds / 4);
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

// Changes one element of an operand at a time. Only the results that the index map names may
// change.
void CheckIndexMap(const ir::Instruction& op, const std::vector<Array>& operands) {
  const Array before = ir::Evaluate(op, operands)[0].AsType(DType::kFloat64);
  const ir::IndexMap map = IndexMapOf(op);
  const auto coordinate = [](int64_t position, const Shape& shape, int64_t axis) {
    return position / ir::RowMajorStrides(shape)[axis] % shape[axis];
  };
  for (size_t i = 0; i < operands.size(); ++i) {
    const Array& operand = operands[i];
    if (operand.size() == 0) continue;
    const int64_t changed = operand.size() * 2 / 3;
    std::vector<Array> others = operands;
    Array numbers = operand.AsType(DType::kFloat64).Clone();
    numbers.data<double>()[changed] += 1;
    others[i] = operand.Clone();
    const size_t width = ByteSize(operand.dtype());
    std::copy_n(numbers.AsType(operand.dtype()).bytes() + changed * width, width,
                others[i].bytes() + changed * width);
    const Array after = ir::Evaluate(op, others)[0].AsType(DType::kFloat64);
    for (int64_t position = 0; position < after.size(); ++position) {
      if (!(std::abs(after.At(position) - before.At(position)) > 0)) continue;
      for (int64_t axis = 0; axis < after.rank(); ++axis) {
        if (!map.axes[axis] || !(*map.axes[axis])[i]) continue;
        const auto [along, stride, offset, span] = *(*map.axes[axis])[i];
        const int64_t first =
            coordinate(position, after.shape(), axis) * stride.most() + offset.most();
        const int64_t read = coordinate(changed, operand.shape(), along);
        ASSERT_TRUE(read >= first && read < first + span.most())
            << Name(op.op) << ", operand " << i << ", axis " << axis;
      }
    }
  }
}

TEST(RandomPrograms, DependOnNoMoreThanTheirIndexMapsSay) {
  constexpr int64_t kMostElements = 2000;
  int checked = 0;
  for (uint32_t seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    if (program.arguments[0].size() > kMostElements) continue;
    const auto function = passes::Differentiate(*program.function);
    std::vector<Array> values(function->value_count());
    for (size_t i = 0; i < program.arguments.size(); ++i)
      values[function->parameters()[i].value.id()] = program.arguments[i];
    for (const ir::Instruction& op : function->instructions()) {
      if (op.result().type().size() > kMostElements) break;
      std::vector<Array> operands;
      for (const ir::Value x : op.operands) operands.push_back(values[x.id()]);
      for (size_t i = 0; const Array& y : ir::Evaluate(op, operands))
        values[op.results[i++].id()] = y;
      if (MayFail(op) || !op.regions.empty()) continue;
      CheckIndexMap(op, operands);
      ++checked;
    }
  }
  EXPECT_GT(checked, 1000);
}

TEST(RandomPrograms, UseEveryOpThatATraceCanHold) {
  std::set<ir::Op> seen = {ir::Op::kReorder, ir::Op::kCopy,         ir::Op::kFusion,
                           ir::Op::kPrepare, ir::Op::kWinogradConv, ir::Op::kParallel};
  seen.insert(ir::Op::kMap);  // random_map_test.cc puts one round every program.
  seen.insert({ir::Op::kHash, ir::Op::kTokenize, ir::Op::kSubstring});  // See layers/text_test.cc.
  for (uint32_t seed = 0; seed < 10 * kSeeds && seen.size() < ir::AllOps().size(); ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    const auto differentiated = passes::Differentiate(*program.function);
    const auto free = WithFreeSizes(program, seed);
    for (const ir::Function* function : {program.function.get(), differentiated.get(),
                                         (free ? free->function : differentiated).get()}) {
      for (const ir::Instruction& instruction : function->instructions())
        seen.insert(instruction.op);
    }
  }
  for (const ir::Op op : ir::AllOps()) EXPECT_TRUE(seen.contains(op)) << Name(op);
}

// Some are chosen only for large shapes, which a generator of small programs would never meet.
TEST(RandomPrograms, ReachEveryKindOfGeneratedKernel) {
  std::set<std::pair<ir::Op, std::string>> missing = {
      {ir::Op::kDot, "tiles"},
      {ir::Op::kDot, "split_k"},
      {ir::Op::kConv, "tiles"},
      {ir::Op::kConv, "channelwise"},
      {ir::Op::kConvInputGrad, "channelwise"},
      {ir::Op::kConvKernelGrad, "tiles"},
      {ir::Op::kConvKernelGrad, "split_k"},
      {ir::Op::kConvKernelGrad, "channelwise_split_k"},
      {ir::Op::kConvKernelGrad, "winograd 2x2"},
      {ir::Op::kConvKernelGrad, "winograd 4x4"},
      {ir::Op::kWinogradConv, "winograd 2x2"},
      {ir::Op::kWinogradConv, "winograd 4x4"}};
  const Compiler compiler({Backend::kLlvm});
  for (uint32_t seed = 0; seed < 20 * kSeeds && !missing.empty(); ++seed) {
    const auto plan = compiler.Plan(*GenerateForSeed(seed).function);
    for (const ir::Instruction* step : ir::AllLaunches(*plan)) {
      std::erase_if(missing, [&](const auto& kind) {
        return step->schedule.kernel &&
               Describe(*step->schedule.kernel).starts_with("llvm " + kind.second) &&
               std::ranges::count(step->body().instructions(), kind.first, &ir::Instruction::op) >
                   0;
      });
    }
  }
  for (const auto& [op, kernel] : missing) ADD_FAILURE() << kernel << " for " << Name(op);
}

}  // namespace
}  // namespace kerf::runtime
