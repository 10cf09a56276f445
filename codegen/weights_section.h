// A Linux library's weights never pass through LLVM or lld, which would each hold copies. Those see
// a section of the same size that takes no room in a file, as .bss does, and it is opened
// afterwards.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kerf::codegen {

// A file that is to be written as `before`, then the weights, and then `after`.
struct Binary {
  std::string before, after;
};

// Assembly for the section, with `symbol` at its start.
std::string DefineWeightsSection(std::string_view symbol, int64_t bytes);

// Takes an object file or a shared library. If it has no such section, all of it is `before`.
Binary OpenWeightsSection(std::string elf);

}  // namespace kerf::codegen
