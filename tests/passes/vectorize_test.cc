#include "passes/vectorize.h"

#include "tests/passes/pass_test.h"

namespace kerf::passes {
namespace {

std::unique_ptr<ir::Function> OverNine(const ir::Function& body) { return Vectorize(body, 9); }

TEST(Vectorize, MakesOneProductAndLeavesSharedWorkAlone) {
  ExpectRewrite(OverNine, R"(
    func (%x: f32[4], var %w: f32[2,4]) {
      %0 = exp %w : f32[2,4]
      %1 = dot %0, %x {lhs_contract=[1], rhs_contract=[0]} : f32[2]
      %2 = reduce_sum %1 {axes=[0]} : f32[]
      return %2
    })",
                R"(
    func (%x: f32[9,4], var %w: f32[2,4]) {
      %0 = exp %w : f32[2,4]
      %1 = dot %x, %0 {lhs_contract=[1], rhs_contract=[1]} : f32[9,2]
      %2 = reduce_sum %1 {axes=[1]} : f32[9]
      return %2
    })");
}

TEST(Vectorize, MergesTheElementsIntoAConvolutionsBatch) {
  ExpectRewrite(OverNine, R"(
    func (%x: f32[2,5,1], var %w: f32[3,1,4]) {
      %0 = conv %x, %w {strides=[1], dilations=[1], low=[0], high=[0]} : f32[2,3,4]
      return %0
    })",
                R"(
    func (%x: f32[9,2,5,1], var %w: f32[3,1,4]) {
      %0 = reshape %x : f32[18,5,1]
      %1 = conv %0, %w {strides=[1], dilations=[1], low=[0], high=[0]} : f32[18,3,4]
      %2 = reshape %1 : f32[9,2,3,4]
      return %2
    })");
}

}  // namespace
}  // namespace kerf::passes
