// Changes that keep an input's syntax, since flipped bytes would seldom get past a parser's front.
#pragma once

#include <random>
#include <string>
#include <string_view>

namespace kerf::fuzz {

// A .keras or .h5 file in the form that the "keras" target takes. Other bytes stay as they are.
std::string DescribeKerasFile(std::string_view bytes);

// These take parts from `donor`. The first throws Error unless both are JSON.
std::string MutateJson(std::string_view json, std::string_view donor, std::minstd_rand& random);
std::string MutateTokens(std::string_view text, std::string_view donor, std::minstd_rand& random);

}  // namespace kerf::fuzz
