// What differs between two printed programs.
#pragma once

#include <string>
#include <string_view>

namespace kerf::inspect {

// The lines that went and came, after "-" and "+", and a few round them. Values are numbered anew
// by every pass, so lines that differ in those numbers alone count as the same.
std::string Diff(std::string_view before, std::string_view after);

}  // namespace kerf::inspect
