#include "ir/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/builder.h"

namespace kerf::ir {
namespace {

using testing::HasSubstr;

std::string ErrorIn(std::string_view text) { return std::string(Parse(text).status().message()); }

TEST(Text, ReadsBackAsItWasWritten) {
  constexpr std::string_view kText = R"(func (%x: f32[?,4], var %dense/kernel: f32[4,2]) {
  %0 = constant [0.1, -inf, nan, 1e-45] : f32[2,2]
  %1 = constant -9223372036854775807 : i64[]
  %2 = reorder %dense/kernel : f32[4,2]{ba16a4b}
  %3 = fusion %x, %2 {kernel=onednn(primitive="matmul", threads=2), scratch=64, offsets=[0,128]} : f32[?,2] @"dense" {
    %4 = dot %x, %2 {lhs_contract=[1], rhs_contract=[0]} : f32[?,2] @"dense"
    return %4
  }
  %5, %6, %7 = normalize %dense/kernel {axes=[0], epsilon=1e-05} : f32[4,2], f32[2], f32[2]
  update %dense/kernel = %5
  return %3, %0
}
)";
  const auto parsed = Parse(kText);
  ASSERT_TRUE(parsed.ok()) << parsed.status();
  EXPECT_EQ(Print(**parsed), kText);
}

TEST(Text, UsersNamesStayText) {
  const std::string name = "a\"b\n} return %0 # \\ é";
  Function function;
  function.set_scope(name);
  const Value x = function.AddInput({}, name);
  function.AddResult(x + function.AddInput({}, name) + function.AddInput({}, "0"));
  const auto parsed = Parse(Print(function));
  ASSERT_TRUE(parsed.ok()) << parsed.status();
  EXPECT_EQ((*parsed)->instructions().size(), 2);
  EXPECT_EQ((*parsed)->instructions()[0].scope, name);
  EXPECT_EQ(Print(**parsed), Print(function));
}

TEST(Text, AnErrorPointsAtItsPlace) {
  EXPECT_EQ(ErrorIn("func (%x: f32[2]) {\n  %0 = neg %y : f32[2]\n  return %0\n}"),
            "line 2, column 12: %y is not defined here\n"
            "  %0 = neg %y : f32[2]\n"
            "           ^");
}

TEST(Text, RefusesWhatIsNotAProgram) {
  const struct {
    std::string body, message;
  } cases[] = {
      {"%0 = nope %x : f32[2,3]", "no op 'nope'"},
      {"%x = neg %x : f32[2,3]", "defined twice"},
      {"%0 = neg %x : f32[3,2]", "this is f32[2,3], not f32[3,2]"},
      {"%0 = neg %x : f17[2,3]", "expected a type"},
      {"%0 = neg %x, %x : f32[2,3]", "takes 1 operands"},
      {"%0, %1 = neg %x : f32[2,3]", "has 1 results"},
      {"%0 = neg %x {axes=[0]} : f32[2,3]", "no attribute 'axes' here"},
      {"%0 = neg %x {colour=1} : f32[2,3]", "no attribute 'colour'"},
      {"%0 = neg %x : f32[2,3] @\"open", "never ends"},
      {"%0 = constant [1, 2] : f32[3]", "do not fill"},
      {"%0 = constant 256 : u8[]", "fits u8"},
      {"%0 = reorder %x : f32[2,3]{aa}", "expected a layout"},
      {"%0 = fusion %x : f32[2,3]", "takes 1 regions"},
      {"%0 = neg %x {kernel=loops} : f32[2,3]", "only a fusion has a kernel"},
      {"%0 = neg %x {kernel=fast} : f32[2,3]", "expected a kind of kernel"},
      {"%0 = parallel %x {parts=4} : f32[2,3] (%p: f32[2]) { return %p }", "do not make up"},
      // Shape rules.
      {"%0 = exp %n : i32[3]", "not defined on int32"},
      {"%0 = add %x, %v : f32[2,3]", "the sizes (2, 3) and (3,) differ"},
      {"%0 = add %v, %n : f32[3]", "float32 and int32 differ"},
      {"%0 = select %v, %v, %v : f32[3]", "must be bool"},
      {"%0 = reshape %x : f32[5]", "6 elements do not fill"},
      {"%0 = broadcast %v {axes=[0]} : f32[2,3]", "differ"},
      {"%0 = transpose %x {axes=[0,0]} : f32[2,2]", "repeated"},
      {"%0 = slice %v {start=[1], strides=[1]} : f32[3]", "does not lie within"},
      {"%0 = concatenate %x, %v {axes=[0]} : f32[5,3]", "differ"},
      {"%0 = gather %x, %v : f32[3,3]", "must be int32 or int64"},
      {"%0 = gather %x, %n {axis=1, batch=1} : f32[2]", "differ"},
      {"%0 = argsort %v : i32[4]", "more positions than there are"},
      {"%0 = bitcast %v : i64[3]", "two types of one width"},
      {"%0 = dot %v, %v : i32[3,3]", "cannot sum products of float32 as int32"},
      {"%0 = reduce_sum %x {axes=[2]} : f32[2,3]", "out of range"},
      {"%0 = dot %x, %v {lhs_contract=[0], rhs_contract=[0]} : f32[3]", "differ"},
      {"%0 = conv %image, %image {strides=[1], dilations=[1], low=[0], high=[0]} : f32[1,4,2]",
       "takes 4 channels, not 2"},
      {"%0 = avg_pool %image {window=[5], strides=[1], low=[0], high=[0]} : f32[1,0,2]",
       "does not fit"},
      {"%0 = avg_pool %image {window=[2], strides=[1], low=[2], high=[0]} : f32[1,5,2]",
       "nothing but padding"},
      {"%0 = gradient %x, %x : f32[2,3]", "takes a scalar"},
      // The verifier.
      {"update %x = %x", "only a variable"},
      {"update %v = %v update %v = %v", "only once"},
      {"update %v = %x", "is updated with f32[2,3]"},
      {"%0 = reorder %x : f32[2,3]{ba} %1 = neg %0 : f32[2,3]", "row-major values only"},
      {"%0 = neg %x {offsets=[0,64]} : f32[2,3]", "an offset for each result"},
  };
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(ErrorIn("func (%x: f32[2,3], var %v: f32[3], %n: i32[3], %image: f32[1,4,2]) { " +
                        body + " return }"),
                HasSubstr(message))
        << body;
  }
}

TEST(Builder, KeepsWhatIsKnownOfUnknownSizes) {
  Function function;
  const Value x = function.AddInput({DType::kFloat32, {kNone, kNone, 1, 3}});
  const Value y = function.AddInput({DType::kFloat32, {5, 4, 1}});
  EXPECT_EQ((x + y).shape(), Shape({kNone, 5, 4, 3}));
  EXPECT_EQ(Concatenate({x, x}, 3).shape(), Shape({kNone, kNone, 1, 6}));
  EXPECT_EQ(Conv(x, function.AddInput({DType::kFloat32, {3, 1, 3, 8}}), {}).shape(),
            Shape({kNone, kNone, 1, 8}));
}

}  // namespace
}  // namespace kerf::ir
