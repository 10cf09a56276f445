// The passes that turn tensor ops into an ordered list of kernels with places in memory.
#include "passes/kernels.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "ir/rewriter.h"
#include "passes/fuse_loops.h"
#include "passes/hoist_weights.h"
#include "passes/memory.h"
#include "passes/pipeline.h"
#include "passes/schedule.h"
#include "tests/passes/pass_test.h"

namespace kerf::passes {
namespace {

// Takes anything but tanh, and wants a prepared second operand of a dot transposed.
class FakeTarget : public ir::Target {
  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override {
    const auto& instructions = request.body.instructions();
    if (std::ranges::count(instructions, ir::Op::kTanh, &ir::Instruction::op) > 0)
      return std::nullopt;
    ir::KernelOffer offer = {.plan = ir::TilesPlan()};
    if (instructions[0].op == ir::Op::kDot && request.prepared.back()) {
      offer.operand_layouts.resize(request.prepared.size());
      offer.operand_layouts[1] = {.order = {1, 0}};
    }
    return offer;
  }
};

std::unique_ptr<ir::Function> Choose(const ir::Function& function) {
  FakeTarget target;
  return ChooseKernels(function, {{&target}}, {});
}

// Takes an anchor, and with it an epilogue if it fuses, for a fixed number of cycles.
struct Quote : ir::Target {
  Quote(ir::KernelOffer offer, bool fuses) : offer(std::move(offer)), fuses(fuses) {}
  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override {
    const auto& ops = request.body.instructions();
    return IsAnchor(ops[0].op) && (fuses || ops.size() == 1) ? std::optional(offer) : std::nullopt;
  }
  ir::KernelOffer offer;
  bool fuses;
};

// The rival's kernel, or that of one which fuses and takes 10,000 cycles. A loop over either tensor
// takes some thousands.
std::string Winner(double cycles, bool fuses, std::vector<ir::Layout> layouts = {}) {
  const auto function = ir::Parse(R"(func (%x: f32[64,128], %w: f32[128,128]) {
      %y = dot %x, %w {lhs_contract=[1], rhs_contract=[0]} : f32[64,128]
      %z = relu %y : f32[64,128]
      return %z })");
  Quote tiles({ir::TilesPlan(), 10'000}, true),
      rival({ir::OneDnnPlan(), cycles, std::move(layouts)}, fuses);
  const std::string text =
      ir::Print(*ChooseKernels(**function, {{&tiles, &rival}}, {.cache_bytes = 1 << 20}));
  EXPECT_EQ(text,
            ir::Print(*ChooseKernels(**function, {{&rival, &tiles}}, {.cache_bytes = 1 << 20})));
  return text.find("kernel=onednn") != std::string::npos ? "rival" : "tiles";
}

TEST(ChooseKernels, TakesTheCheapestOfferWithAllThatItBringsAboutInAnyOrder) {
  EXPECT_EQ(Winner(10'001, true), "tiles");
  EXPECT_EQ(Winner(9'999, true), "rival");
  EXPECT_EQ(Winner(9'999, false), "tiles");
  EXPECT_EQ(Winner(1'000, false), "rival");
  EXPECT_EQ(Winner(9'999, true, {{}, {.order = {1, 0}}}), "tiles");
}

std::unique_ptr<ir::Function> Fuse(const ir::Function& function) {
  FakeTarget target;
  return FuseLoops(function, target);
}

TEST(ChooseKernels, TakesTheLongestEpilogueOnOfferAndPacksWeights) {
  ExpectRewrite(Choose, R"(func (%x: f32[8,2], var %w: f32[2,3], var %bias: f32[3]) {
      %y = dot %x, %w {lhs_contract=[1], rhs_contract=[0]} : f32[8,3]
      %b = broadcast %bias {axes=[1]} : f32[8,3]
      %sum = add %y, %b : f32[8,3]
      %out = tanh %sum : f32[8,3]
      return %out })",
                R"(func (%x: f32[8,2], var %w: f32[2,3], var %bias: f32[3]) {
      %packed = fusion %w {kernel=tiles} : f32[2,3]{ba} {
        %r = reorder %w : f32[2,3]{ba}
        return %r }
      %sum = fusion %x, %packed, %bias {kernel=tiles} : f32[8,3] {
        %y = dot %x, %packed {lhs_contract=[1], rhs_contract=[0]} : f32[8,3]
        %b = broadcast %bias {axes=[1]} : f32[8,3]
        %s = add %y, %b : f32[8,3]
        return %s }
      %out = tanh %sum : f32[8,3]
      return %out })");
}

TEST(ChooseKernels, EndsAnEpilogueAtAValueThatIsReadElsewhere) {
  ExpectRewrite(Choose, R"(func (%x: f32[3]) {
      %y = dot %x, %x : f32[3,3]
      %out = relu %y : f32[3,3]
      %sum = reduce_sum %y {axes=[0]} : f32[3]
      return %out, %sum })",
                R"(func (%x: f32[3]) {
      %y = fusion %x {kernel=tiles} : f32[3,3] {
        %d = dot %x, %x : f32[3,3]
        return %d }
      %out = relu %y : f32[3,3]
      %sum = reduce_sum %y {axes=[0]} : f32[3]
      return %out, %sum })");
}

TEST(ChooseKernels, TakesAnEpilogueThatBranchesIntoGatesAndSeveralResults) {
  ExpectRewrite(Choose, R"(func (%x: f32[4], %c: f32[4,2]) {
      %z = dot %x, %x : f32[4,4]
      %gate = slice %z {start=[0,0], strides=[1,1]} : f32[4,2]
      %value = slice %z {start=[0,2], strides=[1,1]} : f32[4,2]
      %next = add %value, %c : f32[4,2]
      %h = mul %gate, %next : f32[4,2]
      return %h, %next })",
                R"(func (%x: f32[4], %c: f32[4,2]) {
      %next, %h = fusion %x, %c {kernel=tiles} : f32[4,2], f32[4,2] {
        %z = dot %x, %x : f32[4,4]
        %gate = slice %z {start=[0,0], strides=[1,1]} : f32[4,2]
        %value = slice %z {start=[0,2], strides=[1,1]} : f32[4,2]
        %n = add %value, %c : f32[4,2]
        %m = mul %gate, %n : f32[4,2]
        return %n, %m }
      return %h, %next })");
}

TEST(HoistWeights, PreparesWhatNoCallChangesButStoresNoBroadcast) {
  ExpectRewrite(HoistWeights, R"(func (%x: f32[2,3], var %w: f32[3], var %count: f32[]) {
      %e = exp %w : f32[3]
      %wide = broadcast %e {axes=[1]} : f32[2,3]
      %y = mul %x, %wide : f32[2,3]
      %next = exp %count : f32[]
      update %count = %next
      return %y })",
                R"(func (%x: f32[2,3], var %w: f32[3], var %count: f32[]) {
      %p = prepare %w : f32[3] {
        %e = exp %w : f32[3]
        return %e }
      %wide = broadcast %p {axes=[1]} : f32[2,3]
      %y = mul %x, %wide : f32[2,3]
      %next = exp %count : f32[]
      update %count = %next
      return %y })");
}

TEST(HoistWeights, MovesWhatNoStepChangesOutOfAScan) {
  ExpectRewrite(HoistWeights, R"(func (%x: f32[5], %s: f32[]) {
      %y = scan %x, %s {length=5} : f32[5] (%e: f32[], var %k: f32[]) {
        %f = exp %k : f32[]
        %m = mul %e, %f : f32[]
        return %m }
      return %y })",
                R"(func (%x: f32[5], %s: f32[]) {
      %f = exp %s : f32[]
      %y = scan %x, %f {length=5} : f32[5] (%e: f32[], var %arg: f32[]) {
        %m = mul %e, %arg : f32[]
        return %m }
      return %y })");
}

TEST(FuseLoops, EndsALoopAtAReductionAndRecomputesWhatIsCheap) {
  ExpectRewrite(Fuse, R"(func (%x: f32[2,3], %c: f32[]) {
      %d = sub %x, %c : f32[2,3]
      %square = mul %d, %d : f32[2,3]
      %sum = reduce_sum %square {axes=[1]} : f32[2]
      %scale = rsqrt %sum : f32[2]
      %wide = broadcast %scale {axes=[0]} : f32[2,3]
      %y = mul %d, %wide : f32[2,3]
      return %y })",
                R"(func (%x: f32[2,3], %c: f32[]) {
      %sum = fusion %x, %c {kernel=tiles} : f32[2] {
        %d = sub %x, %c : f32[2,3]
        %square = mul %d, %d : f32[2,3]
        %s = reduce_sum %square {axes=[1]} : f32[2]
        return %s }
      %scale = fusion %sum {kernel=tiles} : f32[2] {
        %r = rsqrt %sum : f32[2]
        return %r }
      %y = fusion %x, %c, %scale {kernel=tiles} : f32[2,3] {
        %d = sub %x, %c : f32[2,3]
        %wide = broadcast %scale {axes=[0]} : f32[2,3]
        %m = mul %d, %wide : f32[2,3]
        return %m }
      return %y })");
}

TEST(FuseLoops, MakesOneLoopOfAnUpdateAndAReductionThatShareAGradient) {
  ExpectRewrite(Fuse, R"(func (%g: f32[4], var %m: f32[4], var %w: f32[4]) {
      %m1 = add %m, %g : f32[4]
      %total = reduce_sum %g {axes=[0]} : f32[]
      %w1 = sub %w, %m1 : f32[4]
      update %m = %m1
      update %w = %w1
      return %total })",
                R"(func (%g: f32[4], var %m: f32[4], var %w: f32[4]) {
      %m2, %t2, %w2 = fusion %m, %g, %w {kernel=tiles} : f32[4], f32[], f32[4] {
        %m1 = add %m, %g : f32[4]
        %total = reduce_sum %g {axes=[0]} : f32[]
        %w1 = sub %w, %m1 : f32[4]
        return %m1, %total, %w1 }
      update %m = %m2
      update %w = %w2
      return %t2 })");
}

TEST(FuseLoops, StoresWhatIsReadAtTwoIndices) {
  ExpectRewrite(Fuse, R"(func (%x: f32[3,3]) {
      %e = exp %x : f32[3,3]
      %t = transpose %e {axes=[1,0]} : f32[3,3]
      %y = add %e, %t : f32[3,3]
      return %y })",
                R"(func (%x: f32[3,3]) {
      %e = fusion %x {kernel=tiles} : f32[3,3] {
        %i = exp %x : f32[3,3]
        return %i }
      %y = fusion %e {kernel=tiles} : f32[3,3] {
        %t = transpose %e {axes=[1,0]} : f32[3,3]
        %s = add %e, %t : f32[3,3]
        return %s }
      return %y })");
}

TEST(Schedule, UpdatesAWeightOnceItsGradientIsMadeAndItsLastReaderHasRun) {
  ExpectRewrite(Schedule, R"(func (%x: f32[99], var %v: f32[99], var %w: f32[99]) {
      %dv = exp %x : f32[99]
      %back = mul %x, %v : f32[99]
      %dw = add %x, %x : f32[99]
      %v1 = sub %v, %dv : f32[99]
      %w1 = sub %w, %dw : f32[99]
      update %v = %v1
      update %w = %w1
      return %back })",
                R"(func (%x: f32[99], var %v: f32[99], var %w: f32[99]) {
      %dv = exp %x : f32[99]
      %back = mul %x, %v : f32[99]
      %v1 = sub %v, %dv : f32[99]
      %dw = add %x, %x : f32[99]
      %w1 = sub %w, %dw : f32[99]
      update %v = %v1
      update %w = %w1
      return %back })");
}

std::unique_ptr<ir::Function> PlanFixedSizes(const ir::Function& function) {
  return PlanMemory(function, {});
}

TEST(PlanMemory, ReusesWhatIsDeadAndWorksInPlaceWhereTheKernelCan) {
  ExpectRewrite(PlanFixedSizes, R"(func (%x: f32[20]) {
      %a = exp %x : f32[20]
      %b = fusion %a {in_place=[0], scratch=8} : f32[20] { %n = neg %a : f32[20] return %n }
      %view = reshape %b : f32[4,5]
      %c = exp %view : f32[4,5]
      %d = exp %c : f32[4,5]
      %e = exp %d : f32[4,5]
      return %e })",
                R"(func (%x: f32[20]) {
      %a = exp %x {offsets=[0]} : f32[20]
      %b = fusion %a {in_place=[0], scratch=8, offsets=[0,128]} : f32[20] { %n = neg %a : f32[20] return %n }
      %view = reshape %b : f32[4,5]
      %c = exp %view {offsets=[128]} : f32[4,5]
      %d = exp %c {offsets=[0]} : f32[4,5]
      %e = exp %d {offsets=[-1]} : f32[4,5]
      return %e })");
}

TEST(PlanMemory, SwapsVariablesThroughTheArena) {
  ExpectRewrite(PlanFixedSizes, R"(func (var %a: f32[4], var %b: f32[4]) {
      update %a = %b
      update %b = %a
      return %a })",
                R"(func (var %a: f32[4], var %b: f32[4]) {
      %old_b = copy %b {offsets=[0]} : f32[4]
      %old_a = copy %a {offsets=[64]} : f32[4]
      %result = copy %a {offsets=[-1]} : f32[4]
      %new_a = copy %old_b {offsets=[-1]} : f32[4]
      %new_b = copy %old_a {offsets=[-1]} : f32[4]
      update %a = %new_a
      update %b = %new_b
      return %result })");
}

TEST(RunPasses, NamesThePassThatBrokeTheProgram) {
  const auto update_an_input = [](const ir::Function& source) {
    auto broken = ir::Rewriter(source).Finish();
    broken->AddUpdate(broken->parameters()[0].value, broken->parameters()[0].value);
    return broken;
  };
  const std::vector<Pass> passes = {{"schedule", Schedule}, {"careless", update_an_input}};
  EXPECT_THAT(RunPasses(**ir::Parse("func (%x: f32[]) { return %x }"), passes).status().message(),
              testing::HasSubstr("careless broke"));
}

}  // namespace
}  // namespace kerf::passes
