// Messages name an option in the terms of the interface that the user came through.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "kerf/base/api.h"

namespace kerf {

enum class Interface : uint8_t { kCpp, kPython, kCommandLine };

// Of this process. It is C++ until a front end says otherwise.
KERF_API void SetInterface(Interface interface);

std::string_view ForInterface(std::string_view command_line, std::string_view python,
                              std::string_view cpp);

// The text, with the flags of the command line as Python's keywords or C++'s fields if need be.
std::string WithOptionNames(std::string_view text);

// As fmt::format, with that done to the format and never to the arguments.
template <typename... Arguments>
std::string Worded(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return fmt::vformat(WithOptionNames({format.str.data(), format.str.size()}),
                      fmt::make_format_args(arguments...));
}

}  // namespace kerf
