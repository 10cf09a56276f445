#include "passes/recognize.h"

#include <absl/strings/str_replace.h>

#include "passes/dead_code.h"
#include "tests/passes/pass_test.h"

namespace kerf::passes {
namespace {

std::unique_ptr<ir::Function> Recognized(const ir::Function& function) {
  return RemoveDeadCode(*RecognizeComposites(function));
}

void ExpectNearMissesUnchanged(std::string_view text,
                               const std::vector<std::pair<std::string, std::string>>& edits) {
  for (const auto& edit : edits) {
    SCOPED_TRACE(edit.second);
    const std::string edited = absl::StrReplaceAll(text, {edit});
    ASSERT_NE(edited, text);
    ExpectUnchanged(RecognizeComposites, edited);
  }
}

// It is square, so that a wrong axis still has the right size.
constexpr std::string_view kNormalization = R"(func (%x: f32[4,4], %other: f32[4,4]) {
    %sum = reduce_sum %x {axes=[1]} : f32[4]
    %one_count = constant 4 : f32[]
    %count = broadcast %one_count {axes=[]} : f32[4]
    %mean = div %sum, %count : f32[4]
    %means = broadcast %mean {axes=[0]} : f32[4,4]
    %centered = sub %x, %means : f32[4,4]
    %squares = mul %centered, %centered : f32[4,4]
    %total = reduce_sum %squares {axes=[1]} : f32[4]
    %one_freedom = constant 4 : f32[]
    %freedom = broadcast %one_freedom {axes=[]} : f32[4]
    %variance = div %total, %freedom : f32[4]
    %one_epsilon = constant 0.25 : f32[]
    %epsilon = broadcast %one_epsilon {axes=[]} : f32[4]
    %shifted = add %epsilon, %variance : f32[4]
    %scale = rsqrt %shifted : f32[4]
    %scales = broadcast %scale {axes=[0]} : f32[4,4]
    %y = mul %scales, %centered : f32[4,4]
    return %y, %mean })";

TEST(Recognize, JoinsANormalizationAndItsMoments) {
  ExpectRewrite(Recognized, kNormalization, R"(func (%x: f32[4,4], %other: f32[4,4]) {
      %y, %mean, %variance = normalize %x {axes=[1], epsilon=0.25} : f32[4,4], f32[4], f32[4]
      return %y, %mean })");
  ExpectNearMissesUnchanged(kNormalization, {{"%mean {axes=[0]}", "%mean {axes=[1]}"},
                                             {"%scale {axes=[0]}", "%scale {axes=[1]}"},
                                             {"%squares {axes=[1]}", "%squares {axes=[0]}"},
                                             {"freedom = constant 4", "freedom = constant 3"},
                                             {"reduce_sum %x", "reduce_sum %other"},
                                             {"rsqrt", "sqrt"}});
}

constexpr std::string_view kGelu = R"(func (%x: f32[]) {
    %root = constant 1.4142135 : f32[]
    %z = div %x, %root : f32[]
    %erf = erf %z : f32[]
    %one = constant 1 : f32[]
    %gate = add %erf, %one : f32[]
    %half = constant 0.5 : f32[]
    %scaled = mul %gate, %half : f32[]
    %y = mul %x, %scaled : f32[]
    return %y })";

TEST(Recognize, JoinsGeluInAnyOrderOfItsFactors) {
  ExpectRewrite(Recognized, kGelu, R"(func (%x: f32[]) {
      %y = gelu %x : f32[]
      return %y })");
  ExpectNearMissesUnchanged(kGelu, {{"1.4142135", "1.414"},
                                    {"0.5", "0.25"},
                                    {"= erf", "= tanh"},
                                    {"return %y", "%dz = gradient %y, %z : f32[]\nreturn %dz"}});
}

constexpr std::string_view kSoftmax = R"(func (%x: f32[3,3]) {
    %largest = reduce_max %x {axes=[1]} : f32[3]
    %shift = broadcast %largest {axes=[0]} : f32[3,3]
    %shifted = sub %x, %shift : f32[3,3]
    %weights = exp %shifted : f32[3,3]
    %total = reduce_sum %weights {axes=[1]} : f32[3]
    %totals = broadcast %total {axes=[0]} : f32[3,3]
    %y = div %weights, %totals : f32[3,3]
    return %y })";

TEST(Recognize, JoinsASoftmax) {
  ExpectRewrite(Recognized, kSoftmax, R"(func (%x: f32[3,3]) {
      %y = softmax %x {axes=[1]} : f32[3,3]
      return %y })");
  ExpectNearMissesUnchanged(kSoftmax, {{"%total {axes=[0]}", "%total {axes=[1]}"},
                                       {"reduce_sum %weights", "reduce_sum %shifted"}});
}

}  // namespace
}  // namespace kerf::passes
