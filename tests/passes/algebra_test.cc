// The passes that rewrite tensor ops into tensor ops.
#include "passes/common_subexpressions.h"
#include "passes/constants.h"
#include "passes/dead_code.h"
#include "passes/differentiate.h"
#include "passes/expand.h"
#include "passes/fold_weights.h"
#include "passes/layouts.h"
#include "passes/simplify.h"
#include "tests/passes/pass_test.h"

namespace kerf::passes {
namespace {

TEST(Differentiate, BuildsOnlyWhatIsAskedForAndKeepsScopes) {
  ExpectRewrite(Differentiate, R"(func (%x: f32[3], var %w: f32[3]) {
      %y = dot %x, %w {lhs_contract=[0], rhs_contract=[0]} : f32[] @"dense"
      %s = stop_gradient %y : f32[]
      %loss = sub %s, %y : f32[] @"loss"
      %dw = gradient %loss, %w : f32[3] @"step"
      return %dw })",
                R"ir(func (%x: f32[3], var %w: f32[3]) {
      %one = constant 1 : f32[] @"step"
      %dy = neg %one : f32[] @"loss/gradient(sub)"
      %dw = dot %x, %dy : f32[3] @"dense/gradient(dot)"
      return %dw })ir");
}

TEST(DeadCode, KeepsWhatResultsAndUpdatesNeed) {
  ExpectRewrite(RemoveDeadCode, R"(func (%x: f32[2], var %v: f32[2]) {
      %a = exp %x : f32[2]
      %b = log %a : f32[2]
      %c = neg %x : f32[2]
      update %v = %c
      return %x })",
                R"(func (%x: f32[2], var %v: f32[2]) {
      %c = neg %x : f32[2]
      update %v = %c
      return %x })");
}

TEST(DeadCode, KeepsACarryThatOnlyTheNextStepReads) {
  ExpectRewrite(RemoveDeadCode, R"(func (%x: f32[5], %s: f32[]) {
      %a, %b, %c, %all = scan %s, %s, %s, %x, %s {carries=3, length=5} : f32[], f32[], f32[], f32[5]
          (%p: f32[], %q: f32[], %r: f32[], %e: f32[], var %k: f32[]) {
        %m = mul %r, %k : f32[]
        return %q, %e, %m, %m }
      return %a })",
                R"(func (%x: f32[5], %s: f32[]) {
      %a, %b = scan %s, %s, %x {carries=2, length=5} : f32[], f32[] (%p: f32[], %q: f32[], %e: f32[]) {
        return %q, %e }
      return %a })");
}

TEST(CommonSubexpressions, MergeOnlyWhereAllIsEqual) {
  ExpectRewrite(MergeCommonSubexpressions, R"(func (%x: f32[2,2]) {
      %a = reduce_sum %x {axes=[0]} : f32[2]
      %b = reduce_sum %x {axes=[0]} : f32[2]
      %c = reduce_sum %x {axes=[1]} : f32[2]
      %d = convert %a : i32[2]
      %e = convert %b : i32[2]
      %f = convert %b : u8[2]
      %zero = constant 0 : f32[]
      %minus_zero = constant -0 : f32[]
      return %c, %d, %e, %f })",
                R"(func (%x: f32[2,2]) {
      %a = reduce_sum %x {axes=[0]} : f32[2]
      %c = reduce_sum %x {axes=[1]} : f32[2]
      %d = convert %a : i32[2]
      %f = convert %a : u8[2]
      %zero = constant 0 : f32[]
      %minus_zero = constant -0 : f32[]
      return %c, %d, %d, %f })");
}

TEST(Constants, FoldButNeverIntoATableForABroadcast) {
  ExpectRewrite(FoldConstants, R"(func () {
      %a = constant [1, 2] : f32[2]
      %b = mul %a, %a : f32[2]
      %c = broadcast %b {axes=[1]} : f32[3,2]
      return %c })",
                R"(func () {
      %a = constant [1, 2] : f32[2]
      %b = constant [1, 4] : f32[2]
      %c = broadcast %b {axes=[1]} : f32[3,2]
      return %c })");
}

TEST(Simplify, AppliesIdentitiesThatHoldForNaNToo) {
  ExpectRewrite(Simplify, R"(func (%x: f32[4]) {
      %zero = constant 0 : f32[]
      %one = constant 1 : f32[]
      %two = add %one, %one : f32[]
      %ones = broadcast %one : f32[4]
      %a = mul %ones, %x : f32[4]
      %b = pow %a, %two : f32[4]
      %c = max %b, %zero : f32[4]
      %d = mul %c, %zero : f32[4]
      return %d })",
                R"(func (%x: f32[4]) {
      %zero = constant 0 : f32[]
      %b = mul %x, %x : f32[4]
      %c = relu %b : f32[4]
      %d = mul %c, %zero : f32[4]
      return %d })");
}

TEST(Simplify, ComputesBeforeBroadcastingAndSeesThroughKeptDimensions) {
  ExpectRewrite(Simplify, R"(func (%v: f32[3]) {
      %kept = reshape %v : f32[3,1]
      %wide = broadcast %kept {axes=[0,1]} : f32[3,5]
      %e = exp %wide : f32[3,5]
      return %e })",
                R"(func (%v: f32[3]) {
      %e = exp %v : f32[3]
      %wide = broadcast %e {axes=[0]} : f32[3,5]
      return %wide })");
}

TEST(Simplify, MovesZeroPaddingIntoAConvolutionAndItsGradient) {
  ExpectRewrite(Simplify, R"(func (%x: f32[1,4,2], %w: f32[3,2,2]) {
      %zero = constant 0 : f32[]
      %p = pad %x, %zero {low=[0,1,0], high=[0,1,0]} : f32[1,6,2]
      %y = conv %p, %w {strides=[1], dilations=[1], low=[0], high=[0]} : f32[1,4,2]
      %dp = conv_input_grad %y, %w {strides=[1], dilations=[1], low=[0], high=[0]} : f32[1,6,2]
      %dx = slice %dp {start=[0,1,0], strides=[1,1,1]} : f32[1,4,2]
      return %dx })",
                R"(func (%x: f32[1,4,2], %w: f32[3,2,2]) {
      %y = conv %x, %w {strides=[1], dilations=[1], low=[1], high=[1]} : f32[1,4,2]
      %dx = conv_input_grad %y, %w {strides=[1], dilations=[1], low=[1], high=[1]} : f32[1,4,2]
      return %dx })");
}

TEST(Simplify, LeavesZeroPaddingThatCouldWinAMaximum) {
  ExpectUnchanged(Simplify, R"(func (%x: f32[1,4,2]) {
      %zero = constant 0 : f32[]
      %p = pad %x, %zero {low=[0,1,0], high=[0,1,0]} : f32[1,6,2]
      %y, %t = max_pool %p {window=[3], strides=[1], low=[0], high=[0]} : f32[1,4,2], u8[1,4,2]
      return %y })");
}

TEST(Simplify, LeavesZeroPaddingThatMayBeAllThatAPoolSees) {
  ExpectUnchanged(Simplify, R"(func (%x: f32[1,n..8,2]) {
      %r = relu %x : f32[1,n..8,2]
      %zero = constant 0 : f32[]
      %p = pad %r, %zero {low=[0,1,0], high=[0,1,0]} : f32[1,n..8+2,2]
      %y, %t = max_pool %p {window=[2], strides=[1], low=[0], high=[0]} : f32[1,n..8+1,2], u8[1,n..8+1,2]
      return %y })");
}

TEST(Simplify, MasksAndSumsAGradientBeforeUnpoolingIt) {
  const std::string pool = R"(func (%y: f32[1,4,2], %dy: f32[1,2,2]) {
      %p, %taps = max_pool %y {window=[2], strides=[2], low=[0], high=[0]} : f32[1,2,2], u8[1,2,2]
      %zero = constant 0 : f32[] )";
  ExpectRewrite(Simplify, pool + R"(
      %wide = max_pool_grad %dy, %taps {window=[2], strides=[2], low=[0], high=[0]} : f32[1,4,2]
      %positive = less %zero, %y : bool[1,4,2]
      %dx = select %positive, %wide, %zero : f32[1,4,2]
      %db = reduce_sum %dx {axes=[0,1]} : f32[2]
      return %dx, %db })",
                pool + R"(
      %positive = less %zero, %p : bool[1,2,2]
      %passed = select %positive, %dy, %zero : f32[1,2,2]
      %dx = max_pool_grad %passed, %taps {window=[2], strides=[2], low=[0], high=[0]} : f32[1,4,2]
      %db = reduce_sum %passed {axes=[0,1]} : f32[2]
      return %dx, %db })");
}

TEST(Simplify, AddsTheBiasAndAppliesTheReluAfterMaxPooling) {
  const std::string start = "func (%x: f32[1,4,2], %bias: f32[2]) {";
  const std::string pool = "{window=[2], strides=[2], low=[0], high=[0]} : f32[1,2,2], u8[1,2,2]";
  ExpectRewrite(Simplify,
                start + R"(
      %b = broadcast %bias {axes=[2]} : f32[1,4,2]
      %sum = add %x, %b : f32[1,4,2]
      %y = relu %sum : f32[1,4,2]
      %p, %taps = max_pool %y )" +
                    pool + " return %p }",
                start + "%p, %taps = max_pool %x " + pool + R"(
      %b = broadcast %bias {axes=[2]} : f32[1,2,2]
      %sum = add %p, %b : f32[1,2,2]
      %y = relu %sum : f32[1,2,2]
      return %y })");
}

TEST(Simplify, LeavesASumThatMayWrapBeforeMaxPooling) {
  ExpectUnchanged(Simplify, R"(func (%x: u8[1,2,2], %bias: u8[2]) {
      %b = broadcast %bias {axes=[2]} : u8[1,2,2]
      %sum = add %x, %b : u8[1,2,2]
      %y, %t = max_pool %sum {window=[2], strides=[2], low=[0], high=[0]} : u8[1,1,2], u8[1,1,2]
      return %y })");
}

TEST(Simplify, RemovesEmptyTensors) {
  ExpectRewrite(Simplify, R"(func (%x: f32[2,0], %w: f32[0,3]) {
      %y = dot %x, %w {lhs_contract=[1], rhs_contract=[0]} : f32[2,3]
      return %y })",
                R"(func (%x: f32[2,0], %w: f32[0,3]) {
      %zero = constant 0 : f32[]
      %y = broadcast %zero : f32[2,3]
      return %y })");
}

TEST(Layouts, CancelTheTransposesBetweenChannelsFirstLayers) {
  ExpectRewrite(PropagateLayouts, R"(func (%x: f32[1,5,3], %bias: f32[3], %zero: f32[]) {
      %first = transpose %x {axes=[0,2,1]} : f32[1,3,5]
      %b = broadcast %bias {axes=[1]} : f32[1,3,5]
      %sum = add %first, %b : f32[1,3,5]
      %p = pad %sum, %zero {low=[0,0,1], high=[0,0,0]} : f32[1,3,6]
      %last = transpose %p {axes=[0,2,1]} : f32[1,6,3]
      %pooled = reduce_max %p {axes=[2]} : f32[1,3]
      return %last, %pooled })",
                R"(func (%x: f32[1,5,3], %bias: f32[3], %zero: f32[]) {
      %b = broadcast %bias {axes=[2]} : f32[1,5,3]
      %sum = add %x, %b : f32[1,5,3]
      %p = pad %sum, %zero {low=[0,1,0], high=[0,0,0]} : f32[1,6,3]
      %pooled = reduce_max %p {axes=[1]} : f32[1,3]
      return %p, %pooled })");
}

TEST(Layouts, MakeTheOperandsOfADotMatrices) {
  ExpectRewrite(PropagateLayouts, R"(func (%x: f32[2,3,4], %w: f32[5,3]) {
      %t = transpose %w {axes=[1,0]} : f32[3,5]
      %y = dot %x, %t {lhs_contract=[1], rhs_contract=[0]} : f32[2,4,5]
      return %y })",
                R"(func (%x: f32[2,3,4], %w: f32[5,3]) {
      %t = transpose %x {axes=[1,0,2]} : f32[3,2,4]
      %y = dot %t, %w {lhs_contract=[0], rhs_contract=[1]} : f32[2,4,5]
      return %y })");
}

TEST(FoldWeights, MovesRescalingAndBatchNormIntoTheKernelAndOneBias) {
  ExpectRewrite(
      FoldWeights,
      R"(func (%x: f32[8,2], var %r: f32[], var %w: f32[2,3], var %mean: f32[3], var %scale: f32[3]) {
      %scaled = mul %x, %r : f32[8,2]
      %y = dot %scaled, %w {lhs_contract=[1], rhs_contract=[0]} : f32[8,3]
      %m = broadcast %mean {axes=[1]} : f32[8,3]
      %centered = sub %y, %m : f32[8,3]
      %s = broadcast %scale {axes=[1]} : f32[8,3]
      %out = mul %s, %centered : f32[8,3]
      return %out })",
      R"(func (%x: f32[8,2], var %r: f32[], var %w: f32[2,3], var %mean: f32[3], var %scale: f32[3]) {
      %w1 = mul %w, %r : f32[2,3]
      %shift = neg %mean : f32[3]
      %s = broadcast %scale {axes=[1]} : f32[2,3]
      %w2 = mul %w1, %s : f32[2,3]
      %bias = mul %shift, %scale : f32[3]
      %y = dot %x, %w2 {lhs_contract=[1], rhs_contract=[0]} : f32[8,3]
      %b = broadcast %bias {axes=[1]} : f32[8,3]
      %out = add %y, %b : f32[8,3]
      return %out })");
}

TEST(FoldWeights, LeavesWhatIsReadTwiceOrChangesEachCall) {
  const std::string scaled_dot =
      R"(func (%x: f32[8,2], var %w: f32[2,3], var %s: f32[], %t: f32[]) {
      %y = dot %x, %w {lhs_contract=[1], rhs_contract=[0]} : f32[8,3]
      %out = mul %y, %s : f32[8,3] )";
  ExpectUnchanged(FoldWeights, scaled_dot + "return %out, %y }");
  ExpectUnchanged(FoldWeights, scaled_dot + "update %s = %t return %out }");
}

TEST(Expand, SpellsOutCompositesAndDots) {
  ExpectRewrite(ExpandComposites, R"(func (%x: f64[2,3], %v: f64[3]) {
      %y = dot %x, %v {lhs_contract=[1], rhs_contract=[0]} : f64[2]
      %z = silu %y : f64[2] @"act"
      return %z })",
                R"(func (%x: f64[2,3], %v: f64[3]) {
      %wide = broadcast %v {axes=[1]} : f64[2,3]
      %products = mul %x, %wide : f64[2,3]
      %y = reduce_sum %products {axes=[1]} : f64[2]
      %s = sigmoid %y : f64[2] @"act"
      %z = mul %y, %s : f64[2] @"act"
      return %z })");
}

}  // namespace
}  // namespace kerf::passes
