#include "kerf/base/array.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "kerf/base/error.h"
#include "kerf/base/printing.h"

namespace kerf {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Array, ViewsShareElementsAndClonesDoNot) {
  Array array({3, 2}, {1, 2, 3, 4, 5, 6});
  const Array rows = array.Rows(1, 3).Reshape({-1});
  const Array clone = array.Clone();
  array.data<int32_t>()[2] = 9;
  EXPECT_THAT(rows.ToVector<int32_t>(), ElementsAre(9, 4, 5, 6));
  EXPECT_EQ(clone.At(2), 3);
}

TEST(Array, FloatsSaturateAsIntegers) {
  const Array floats({4}, {-3.5F, 2.9F, 1e9F, NAN});
  EXPECT_THAT(floats.ToVector<uint8_t>(), ElementsAre(0, 2, 255, 0));
}

TEST(Array, PrintsAsNestedRows) {
  EXPECT_EQ(ToString(Array({2, 2}, {1.5F, 2.0F, 0.1F, NAN})), "[[1.5, 2],\n [0.1, nan]]");
  EXPECT_EQ(ToString(Array({}, {INT64_MAX})), "9223372036854775807");
  EXPECT_EQ(ToString(Array::Strings({"a\n"})), R"(["a\n"])");
  EXPECT_EQ(ToString(Array::Zeros({2000})), "[0, 0, 0, ..., 0, 0, 0]");
  EXPECT_EQ(ToString(Array::Zeros({3, 0})), "[]");
}

TEST(Array, MisuseIsExplained) {
  EXPECT_THAT([] { Array({2, 2}, {1.0F}); }, ThrowsMessage<Error>(HasSubstr("needs 4 values")));
  EXPECT_THAT([] { Array::Zeros({2}).data<double>(); }, ThrowsMessage<Error>(HasSubstr("AsType")));
  EXPECT_THAT([] { Array::Zeros({5}).Reshape({2, -1}); }, ThrowsMessage<Error>(HasSubstr("(5,)")));
  EXPECT_THAT([] { Array::Zeros({2}).Rows(1, 3); }, ThrowsMessage<Error>(HasSubstr("no rows")));
  EXPECT_THAT([] { Array::Zeros({kNone}); }, ThrowsMessage<Error>(HasSubstr("every size")));
  EXPECT_THAT([] { Array::Zeros({1 << 30, 1 << 30}); },
              ThrowsMessage<Error>(HasSubstr("too many elements")));
}

}  // namespace
}  // namespace kerf
