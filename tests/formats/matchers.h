// Matchers for Kerf's errors and arrays.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "kerf/base/array.h"
#include "kerf/base/error.h"

namespace kerf {

// Matches a function that throws an Error whose message holds each of the phrases.
template <typename... Phrases>
auto Refuses(const Phrases&... phrases) {
  using Matcher = testing::Matcher<std::string>;
  return testing::ThrowsMessage<Error>(
      testing::AllOfArray(std::vector<Matcher>{testing::HasSubstr(phrases)...}));
}

inline std::vector<double> Values(const Array& array) { return array.ToVector<double>(); }

inline auto AreNear(const std::vector<double>& expected, double tolerance = 1e-5) {
  return testing::Pointwise(testing::DoubleNear(tolerance), expected);
}

}  // namespace kerf
