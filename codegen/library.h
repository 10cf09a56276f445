// Kernels for several machines, their data and a runtime, as one object file that stands alone.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/platforms.h"
#include "codegen/program.h"
#include "ir/symbols.h"

namespace kerf::codegen {

inline constexpr char kWeightsSymbol[] = "kerf.weights";

struct LibraryParts {
  const Platform* platform = nullptr;
  struct Variant {
    Machine machine;
    std::vector<EntryPoint> entries;
  };
  std::vector<Variant> variants;

  // A function of the type Formulas.
  struct Formulas {
    std::string name;
    ir::Symbols symbols;
    ir::Sizes values;
  };
  std::vector<Formulas> formulas;

  std::string_view runtime;    // LLVM bitcode.
  std::string data_symbol;     // What it calls the data.
  const void* data = nullptr;  // From a ConstantData.
  // The weights: either their bytes, or the size of an empty section for them (weights_section.h).
  std::string_view weights;
  int64_t weights_section_bytes = 0;
  // The only symbols that are exported: the runtime's that begin with the first, which becomes the
  // second, and further C strings.
  std::string runtime_prefix, prefix;
  std::map<std::string, std::string> strings;
};

std::string EmitLibraryObject(const LibraryParts& parts);

}  // namespace kerf::codegen
