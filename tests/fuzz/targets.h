// What the fuzzer gives its bytes to. A target may refuse them with an Error, and do nothing worse.
#pragma once

#include <string_view>

namespace kerf::fuzz {

// The names are those of tools/fuzz.py. "keras" takes a line with a model's JSON config, and may
// take a second that describes its file of weights:
//
//   {"datasets": {PATH: SHAPE}, "texts": {GROUP: {NAME: [TEXT]}}}
void Feed(std::string_view target, std::string_view bytes);

}  // namespace kerf::fuzz
