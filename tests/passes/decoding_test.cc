// What the passes do for a decoder: its attention, its cache, RMS normalization and rotary
// embedding.
#include <absl/strings/str_replace.h>

#include "passes/dead_code.h"
#include "passes/fold_weights.h"
#include "passes/recognize_attention.h"
#include "passes/simplify.h"
#include "passes/split_carries.h"
#include "tests/passes/pass_test.h"

namespace kerf::passes {
namespace {

std::unique_ptr<ir::Function> Recognized(const ir::Function& function) {
  return RemoveDeadCode(*RecognizeAttention(function));
}

constexpr std::string_view kAttention =
    R"(func (%q: f32[1,3,2,4], %k: f32[1,3,1,4], %mask: bool[1,2,3,3]) {
    %copies = broadcast %k {axes=[0,1,2,4]} : f32[1,3,1,2,4]
    %keys = reshape %copies : f32[1,3,2,4]
    %pairs = dot %q, %keys {lhs_batch=[0,2], rhs_batch=[0,2], lhs_contract=[3], rhs_contract=[3]} : f32[1,2,3,3]
    %two = constant 2 : f32[]
    %scores = div %pairs, %two : f32[1,2,3,3]
    %low = constant -1e+09 : f32[]
    %masked = select %mask, %scores, %low : f32[1,2,3,3]
    %weights = softmax %masked {axes=[3]} : f32[1,2,3,3]
    %mixed = dot %weights, %keys {lhs_batch=[0,1], rhs_batch=[0,2], lhs_contract=[3], rhs_contract=[1]} : f32[1,2,3,4]
    return %mixed
  })";

TEST(RecognizeAttention, JoinsTheProductsAndSharesRepeatedHeads) {
  ExpectRewrite(Recognized, kAttention,
                R"(func (%q: f32[1,3,2,4], %k: f32[1,3,1,4], %mask: bool[1,2,3,3]) {
    %position = constant 0 : i32[]
    %0 = broadcast %k {axes=[0,1,2,4]} : f32[1,3,1,1,4]
    %keys = reshape %0 : f32[1,3,1,4]
    %1 = broadcast %k {axes=[0,1,2,4]} : f32[1,3,1,1,4]
    %values = reshape %1 : f32[1,3,1,4]
    %y, %largest, %total = attention %q, %keys, %values, %position, %mask {scale=0.5, averages=1} : f32[1,3,2,4], f32[1,3,2], f32[1,3,2]
    %mixed = transpose %y {axes=[0,2,1,3]} : f32[1,2,3,4]
    return %mixed
  })");
}

TEST(RecognizeAttention, LeavesNearMissesAlone) {
  const std::pair<std::string, std::string> edits[] = {
      {"{axes=[3]}", "{axes=[2]}"},
      {"-1e+09", "-10"},
      {"%mask, %scores, %low", "%mask, %low, %scores"},
      {"div %pairs, %two", "div %two, %pairs"},
      {"return %mixed", "return %mixed, %weights"}};
  for (const auto& edit : edits) {
    SCOPED_TRACE(edit.second);
    ExpectUnchanged(Recognized, absl::StrReplaceAll(kAttention, {edit}));
  }
}

TEST(FoldWeights, LeavesOfAnRmsNormalizationOnlyAFactorAfterEachDot) {
  ExpectRewrite(
      FoldWeights,
      R"(func (%x: f32[2,3], %m: f32[2], var %gain: f32[], var %a: f32[3,4], var %b: f32[3,5]) {
    %0 = rsqrt %m : f32[2]
    %1 = broadcast %0 {axes=[0]} : f32[2,3]
    %2 = mul %x, %1 : f32[2,3]
    %3 = mul %2, %gain : f32[2,3]
    %4 = dot %3, %a {lhs_contract=[1], rhs_contract=[0]} : f32[2,4]
    %5 = dot %3, %b {lhs_contract=[1], rhs_contract=[0]} : f32[2,5]
    return %4, %5
  })",
      R"(func (%x: f32[2,3], %m: f32[2], var %gain: f32[], var %a: f32[3,4], var %b: f32[3,5]) {
    %0 = rsqrt %m : f32[2]
    %1 = mul %a, %gain : f32[3,4]
    %2 = dot %x, %1 {lhs_contract=[1], rhs_contract=[0]} : f32[2,4]
    %3 = broadcast %0 {axes=[0]} : f32[2,4]
    %4 = mul %2, %3 : f32[2,4]
    %5 = mul %b, %gain : f32[3,5]
    %6 = dot %x, %5 {lhs_contract=[1], rhs_contract=[0]} : f32[2,5]
    %7 = broadcast %0 {axes=[0]} : f32[2,5]
    %8 = mul %6, %7 : f32[2,5]
    return %4, %8
  })");
}

TEST(Simplify, SwapsHalvesWithoutACopy) {
  ExpectRewrite(Simplify, R"(func (%x: f32[200,4]) {
    %0 = slice %x {start=[0,2], strides=[1,1]} : f32[200,2]
    %1 = neg %0 : f32[200,2]
    %2 = slice %x {start=[0,0], strides=[1,1]} : f32[200,2]
    %3 = concatenate %1, %2 {axes=[1]} : f32[200,4]
    return %3
  })",
                R"(func (%x: f32[200,4]) {
    %0 = slice %x {start=[0,2], strides=[1,1]} : f32[200,2]
    %1 = slice %x {start=[0,0], strides=[1,1]} : f32[200,2]
    %2 = iota {axes=[1]} : i32[200,4]
    %3 = constant 2 : i32[]
    %4 = less %2, %3 : bool[200,4]
    %5 = constant 0 : f32[]
    %6 = pad %0, %5 {low=[0,0], high=[0,2]} : f32[200,4]
    %7 = neg %6 : f32[200,4]
    %8 = pad %1, %5 {low=[0,2], high=[0,0]} : f32[200,4]
    %9 = select %4, %7, %8 : f32[200,4]
    return %9
  })");
}

TEST(SplitCarries, GivesEachPartOfAStackItsOwn) {
  ExpectRewrite(SplitCarries, R"(func (%k: f32[4], %v: f32[4], %at: i32[3], var %x: f32[1]) {
    %stack = concatenate %k, %v {axes=[0]} : f32[8]
    %last = scan %stack, %at, %x {carries=1, length=3} : f32[8] (%c: f32[8], %i: i32[], var %y: f32[1]) {
      %0 = slice %c {start=[0], strides=[1]} : f32[4]
      %1 = slice %c {start=[4], strides=[1]} : f32[4]
      %2 = update_slice %0, %y, %i {axes=[0]} : f32[4]
      %3 = update_slice %1, %y, %i {axes=[0]} : f32[4]
      %4 = concatenate %2, %3 {axes=[0]} : f32[8]
      return %4
    }
    return %last
  })",
                R"(func (%k: f32[4], %v: f32[4], %at: i32[3], var %x: f32[1]) {
    %keys, %values = scan %k, %v, %at, %x {carries=2, length=3} : f32[4], f32[4] (%arg: f32[4], %arg.1: f32[4], %i: i32[], var %y: f32[1]) {
      %0 = update_slice %arg, %y, %i {axes=[0]} : f32[4]
      %1 = update_slice %arg.1, %y, %i {axes=[0]} : f32[4]
      return %0, %1
    }
    %last = concatenate %keys, %values {axes=[0]} : f32[8]
    return %last
  })");
}

}  // namespace
}  // namespace kerf::passes
