// What the fuzzer gives its bytes to. A target may refuse them with an Error, and do nothing worse.
#pragma once

#include <string_view>

namespace kerf::fuzz {

// The names are those of tools/fuzz.py. "keras" takes a model and its weights as one JSON object:
//
//   {"model": CONFIG, "datasets": {PATH: SHAPE}, "texts": {GROUP: {NAME: [TEXT]}}}
void Feed(std::string_view target, std::string_view bytes);

}  // namespace kerf::fuzz
