// Checks on arrays and on errors.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "kerf/tensor/tensor.h"

namespace kerf::test {

Array Floats(Shape shape, const std::vector<float>& values);
Array Integers(Shape shape, const std::vector<int32_t>& values);
// Numbers between -1 and 1 with no pattern that a mistake could hide behind.
Array Noise(Shape shape);

// Within 1e-5, relative to values above 1.
testing::AssertionResult Near(const Tensor& got, const Array& want);
testing::AssertionResult Near(const Tensor& got, const std::vector<double>& flat);

// Whether `action` throws an Error whose message has `text` in it.
testing::AssertionResult Refuses(const std::function<void()>& action, const std::string& text);
#define EXPECT_REFUSED(statement, text) EXPECT_TRUE(::kerf::test::Refuses([&] { statement; }, text))

}  // namespace kerf::test
