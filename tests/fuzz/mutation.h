// Changes that keep an input's syntax, since flipped bytes would seldom get past a parser's front.
#pragma once

#include <random>
#include <string>
#include <string_view>

namespace kerf::fuzz {

// A .keras or .h5 file in the form that the "keras" target takes. A brief one has no weights, and
// none of the members that are the same in most layers.
std::string DescribeKerasFile(std::string_view bytes, bool is_brief);

// These take parts from `donor`. The first throws Error unless the lines that it picks are JSON.
std::string MutateJsonLines(std::string_view lines, std::string_view donor,
                            std::minstd_rand& random);
std::string MutateTokens(std::string_view text, std::string_view donor, std::minstd_rand& random);
// Empty unless both are models with nodes and inputs.
std::string MutateOnnx(std::string_view bytes, std::string_view donor, std::minstd_rand& random);

}  // namespace kerf::fuzz
