// The passes that reshape a program for the cache and for its kernels, and the proof about samples.
#include <gtest/gtest.h>

#include "ir/symbols.h"
#include "passes/convolutions.h"
#include "passes/samples.h"
#include "passes/scan_sums.h"
#include "passes/simplify.h"
#include "passes/slice_batch.h"
#include "passes/tile_layers.h"
#include "tests/passes/pass_test.h"

namespace kerf::passes {
namespace {

TEST(SumAfterScans, MakesOneProductOfEveryStepsOwn) {
  ExpectRewrite(SumAfterScans, R"(func (%start: f32[2,3], %xs: f32[5,4,2], %ys: f32[5,4,3]) {
      %sum = scan %start, %xs, %ys {carries=1, length=5} : f32[2,3] (%c: f32[2,3], %x: f32[4,2], %y: f32[4,3]) {
        %z = tanh %y : f32[4,3]
        %p = dot %x, %z {lhs_contract=[0], rhs_contract=[0]} : f32[2,3]
        %next = add %p, %c : f32[2,3]
        return %next }
      return %sum })",
                R"(func (%start: f32[2,3], %xs: f32[5,4,2], %ys: f32[5,4,3]) {
      %zs = scan %ys {length=5} : f32[5,4,3] (%y: f32[4,3]) {
        %z = tanh %y : f32[4,3]
        return %z }
      %p = dot %xs, %zs {lhs_contract=[0,1], rhs_contract=[0,1]} : f32[2,3]
      %sum = add %start, %p : f32[2,3]
      return %sum })");
}

TEST(LowerConvolutions, AssumesNothingOfAFreeSizeThatOnlyPaddingMayFill) {
  const auto given =
      ir::Parse(R"(func (%x: f32[1,n..6,2], %dy: f32[1,((n..6+1)/2)+1,5], %w: f32[3,2,5]) {
      %dx = conv_input_grad %dy, %w {strides=[2], dilations=[1], low=[2], high=[2]} : f32[1,n..6,2]
      return %dx })");
  ASSERT_TRUE(given.ok()) << given.status();
  const auto lowered = LowerConvolutions(**given, {.lowers_float32 = true}, {});
  for (const ir::Condition& condition : ConditionsOf(*lowered))
    EXPECT_TRUE(condition.Holds({{"n", 0}})) << ToString(condition.size);
}

// The first gradient's one channel is the second's steps, so they are 1 once that is lowered.
TEST(LowerConvolutions, FollowsAnOperandWhoseSizeBecomesFixed) {
  const auto given = ir::Parse(
      R"(func (%x: f32[5,((n..256+2)/3),3], %dy: f32[5,1,8], %w: f32[3,1,8], %v: f32[1,3,1]) {
      %dz = conv_input_grad %dy, %w {strides=[1], dilations=[2], low=[2], high=[2]} : f32[5,1,((n..256+2)/3)]
      %steps = transpose %dz {axes=[0,2,1]} : f32[5,((n..256+2)/3),1]
      %dx = conv_input_grad %steps, %v {strides=[1], dilations=[1], low=[0], high=[0]} : f32[5,((n..256+2)/3),3]
      %sum = add %dx, %x : f32[5,((n..256+2)/3),3]
      return %sum })");
  ASSERT_TRUE(given.ok()) << given.status();
  const auto lowered = LowerConvolutions(**given, {.lowers_float32 = true}, {});
  for (const ir::Condition& condition : ConditionsOf(*lowered))
    EXPECT_TRUE(condition.Holds({{"n", 1}})) << ToString(condition.size);
}

TEST(SumAfterScans, MakesOneSumOfEveryStepsOwn) {
  ExpectRewrite(SumAfterScans, R"(func (%start: f32[3], %xs: f32[5,4,3]) {
      %sum = scan %start, %xs {carries=1, length=5} : f32[3] (%c: f32[3], %x: f32[4,3]) {
        %s = reduce_sum %x {axes=[0]} : f32[3]
        %next = add %c, %s : f32[3]
        return %next }
      return %sum })",
                R"(func (%start: f32[3], %xs: f32[5,4,3]) {
      %s = reduce_sum %xs {axes=[0,1]} : f32[3]
      %sum = add %start, %s : f32[3]
      return %sum })");
}

TEST(SumAfterScans, LeavesACarryThatAStepReads) {
  ExpectUnchanged(SumAfterScans, R"(func (%start: f32[2,2], %xs: f32[5,2,2]) {
      %last = scan %start, %xs {carries=1, length=5} : f32[2,2] (%c: f32[2,2], %x: f32[2,2]) {
        %p = dot %x, %c {lhs_contract=[1], rhs_contract=[0]} : f32[2,2]
        %next = add %p, %c : f32[2,2]
        return %next }
      return %last })");
}

TEST(Simplify, JoinsTheGradientsOfNeighbouringSlices) {
  ExpectRewrite(Simplify, R"(func (%a: f32[2,1], %b: f32[2,2]) {
      %zero = constant 0 : f32[]
      %left = pad %a, %zero {low=[0,0], high=[0,2]} : f32[2,3]
      %right = pad %b, %zero {low=[0,1], high=[0,0]} : f32[2,3]
      %y = add %right, %left : f32[2,3]
      return %y })",
                R"(func (%a: f32[2,1], %b: f32[2,2]) {
      %y = concatenate %a, %b {axes=[1]} : f32[2,3]
      return %y })");
}

TEST(TileAcrossLayers, SharesSamplesOutWhereTheMiddleWouldOverflowTheCache) {
  constexpr std::string_view kTwoLayers =
      R"(func (%x: f32[4,2], var %up: f32[2,16], var %down: f32[16,1]) {
      %wide = dot %x, %up {lhs_contract=[1], rhs_contract=[0]} : f32[4,16]
      %y = dot %wide, %down {lhs_contract=[1], rhs_contract=[0]} : f32[4,1]
      return %y })";
  ExpectUnchanged([](auto& f) { return TileAcrossLayers(f, {.cache_bytes = 1024, .threads = 1}); },
                  kTwoLayers);
  ExpectRewrite([](auto& f) { return TileAcrossLayers(f, {.cache_bytes = 256, .threads = 1}); },
                kTwoLayers,
                R"(func (%x: f32[4,2], var %up: f32[2,16], var %down: f32[16,1]) {
      %y = parallel %x, %up, %down {parts=2} : f32[4,1] (%arg: f32[2,2], var %arg.1: f32[2,16], var %arg.2: f32[16,1]) {
        %wide = dot %arg, %arg.1 {lhs_contract=[1], rhs_contract=[0]} : f32[2,16]
        %part = dot %wide, %arg.2 {lhs_contract=[1], rhs_contract=[0]} : f32[2,1]
        return %part }
      return %y })");
}

TEST(TileAcrossLayers, EndsAPrimeNumberOfRowsWithAShorterTile) {
  ExpectRewrite([](auto& f) { return TileAcrossLayers(f, {.cache_bytes = 512, .threads = 1}); },
                R"(func (%x: f32[7,2], var %up: f32[2,16], var %down: f32[16,1]) {
      %wide = dot %x, %up {lhs_contract=[1], rhs_contract=[0]} : f32[7,16]
      %y = dot %wide, %down {lhs_contract=[1], rhs_contract=[0]} : f32[7,1]
      return %y })",
                R"(func (%x: f32[7,2], var %up: f32[2,16], var %down: f32[16,1]) {
      %y = parallel %x, %up, %down {parts=3} : f32[7,1] (%arg: f32[3,2], var %arg.1: f32[2,16], var %arg.2: f32[16,1]) {
        %wide = dot %arg, %arg.1 {lhs_contract=[1], rhs_contract=[0]} : f32[3,16]
        %part = dot %wide, %arg.2 {lhs_contract=[1], rhs_contract=[0]} : f32[3,1]
        return %part } (%arg.3: f32[1,2], var %arg.4: f32[2,16], var %arg.5: f32[16,1]) {
        %wide = dot %arg.3, %arg.4 {lhs_contract=[1], rhs_contract=[0]} : f32[1,16]
        %part = dot %wide, %arg.5 {lhs_contract=[1], rhs_contract=[0]} : f32[1,1]
        return %part }
      return %y })");
}

constexpr std::string_view kLearningLayer = R"(func (%x: f32[32,1], var %w: f32[1,4]) {
      %y = dot %x, %w {lhs_contract=[1], rhs_contract=[0]} : f32[32,4]
      %dy = tanh %y : f32[32,4]
      %dw = dot %x, %dy {lhs_contract=[0], rhs_contract=[0]} : f32[1,4]
      %next = sub %w, %dw : f32[1,4]
      update %w = %next
      return %dy })";

TEST(SliceBatch, AddsUpTheSlicesTermsBeforeTheUpdate) {
  ExpectRewrite([](auto& f) { return SliceBatch(f, {.cache_bytes = 256, .threads = 2}); },
                kLearningLayer,
                R"(func (%x: f32[32,1], var %w: f32[1,4]) {
      %dy, %terms = parallel %x, %w {parts=4, tasks=2} : f32[32,4], f32[4,1,4] (%arg: f32[8,1], var %arg.1: f32[1,4]) {
        %y = dot %arg, %arg.1 {lhs_contract=[1], rhs_contract=[0]} : f32[8,4]
        %part = tanh %y : f32[8,4]
        %term = dot %arg, %part {lhs_contract=[0], rhs_contract=[0]} : f32[1,4]
        return %part, %term }
      %dw = reduce_sum %terms {axes=[0]} : f32[1,4]
      %next = sub %w, %dw : f32[1,4]
      update %w = %next
      return %dy })");
}

TEST(SliceBatch, LeavesABatchThatTheCachesHold) {
  ExpectUnchanged([](auto& f) { return SliceBatch(f, {.cache_bytes = 512, .threads = 2}); },
                  kLearningLayer);
}

TEST(SliceBatch, LeavesLayersThatAMeanOverTheSamplesCouples) {
  ExpectUnchanged([](auto& f) { return SliceBatch(f, {.cache_bytes = 256, .threads = 2}); },
                  R"(func (%x: f32[32,1], var %w: f32[1,4]) {
      %y = dot %x, %w {lhs_contract=[1], rhs_contract=[0]} : f32[32,4]
      %sum = reduce_sum %y {axes=[0]} : f32[4]
      %sums = broadcast %sum {axes=[1]} : f32[32,4]
      %dy = sub %y, %sums : f32[32,4]
      %dw = dot %x, %dy {lhs_contract=[0], rhs_contract=[0]} : f32[1,4]
      return %dw })");
}

TEST(LowerConvolutions, TurnsATransposedOneRound) {
  ExpectRewrite([](auto& f) { return LowerConvolutions(f, {.lowers_float32 = true}, {}); },
                R"(func (%dy: f32[1,5,8], %k: f32[2,3,8]) {
      %dx = conv_input_grad %dy, %k {strides=[1], dilations=[1], low=[0], high=[0]} : f32[1,6,3]
      return %dx })",
                R"(func (%dy: f32[1,5,8], %k: f32[2,3,8]) {
      %t = transpose %k {axes=[0,2,1]} : f32[2,8,3]
      %s = slice %t {start=[0,0,0], strides=[1,1,1]} : f32[2,8,3]
      %r = reverse %s {axes=[0]} : f32[2,8,3]
      %dx = conv %dy, %r {strides=[1], dilations=[1], low=[1], high=[1]} : f32[1,6,3]
      return %dx })");
}

// `kerf opt` can give a pass the empty tensors that `simplify` would have removed.
constexpr std::string_view kWithoutChannels =
    R"(func (%x: f32[1,8,1,2], %none: f32[1,1,2,0], %k: f32[3,1,0,4]) {
      %empty = conv %x, %none {strides=[1,1], dilations=[1,1], low=[0,0], high=[0,0]} : f32[1,8,1,0]
      %y = conv %empty, %k {strides=[1,1], dilations=[1,1], low=[1,0], high=[1,0]} : f32[1,8,1,4]
      return %y, %empty })";

TEST(TileAcrossLayers, LeavesConvolutionsWithoutChannels) {
  ExpectUnchanged([](auto& f) { return TileAcrossLayers(f, {.cache_bytes = 256, .threads = 1}); },
                  kWithoutChannels);
}

TEST(LowerConvolutions, LeavesThoseWithoutChannels) {
  ExpectUnchanged([](auto& f) { return LowerConvolutions(f, {.lowers_float32 = true}, {}); },
                  kWithoutChannels);
}

// The op in which the five samples of `%x` meet, or "".
std::string Meeting(const std::string& instructions) {
  const auto function =
      ir::Parse("func (%x: f32[5,5], var %w: f32[5,5]) {" + instructions + " return %y }");
  EXPECT_TRUE(function.ok()) << function.status();
  std::vector<const ir::Instruction*> shared;
  const ir::Instruction* op = FindWhereSamplesMeet(**function, 5, shared);
  return op ? std::string(Name(op->op)) : "";
}

TEST(Samples, AreFollowedThroughAxesOfTheSameSize) {
  const std::string turn = "%t = transpose %x {axes=[1,0]} : f32[5,5] ";
  const std::string time_major =
      turn + "%flat = reshape %t : f32[25] %e = exp %flat : f32[25] %r = reshape %e : f32[5,5] ";
  const std::pair<std::string, std::string> cases[] = {
      {"%y = dot %x, %w {lhs_contract=[1], rhs_contract=[0]} : f32[5,5]", ""},
      {"%y = dot %w, %x {lhs_contract=[1], rhs_contract=[0]} : f32[5,5]", "dot"},
      {"%y = softmax %x {axes=[1]} : f32[5,5]", ""},
      {"%y = softmax %x {axes=[0]} : f32[5,5]", "softmax"},
      {"%y = add %x, %w : f32[5,5]", "add"},
      {"%i = iota {axes=[0]} : f32[5,5] %y = add %x, %i : f32[5,5]", "iota"},
      {turn + "%y = add %x, %t : f32[5,5]", "transpose"},
      {time_major + "%y = transpose %r {axes=[1,0]} : f32[5,5]", ""},
      {time_major + "%y = neg %r : f32[5,5]", "transpose"},
      {"%y = neg %x : f32[5,5] update %w = %y", "neg"},
      {"%y = scan %x {length=5} : f32[5,5] (%row: f32[5]) { return %row }", "scan"},
  };
  for (const auto& [instructions, meeting] : cases)
    EXPECT_EQ(Meeting(instructions), meeting) << instructions;
}

}  // namespace
}  // namespace kerf::passes
