// Structs of options from the JSON that the package makes of Python's keywords.
#pragma once

#include <string>
#include <type_traits>

#include "kerf/base/config.h"
#include "kerf/graph/option_list.h"
#include "kerf/runtime/options.h"

namespace kerf::python {

inline Backend BackendNamed(const std::string& name) {
  for (const auto& [known, backend] : kBackendNames) {
    if (name == known) return backend;
  }
  throw Error("The backend is auto, onednn, llvm or reference, and not \"" + name + "\".");
}

inline DType PrecisionNamed(const std::string& name) {
  for (const auto& [known, dtype] : kPrecisionNames) {
    if (name == known) return dtype;
  }
  throw Error("The precision is float32 or bf16, and not \"" + name + "\".");
}

template <typename Options>
Options Read(const Config& config, Options options = {}) {
  OptionList list(&config, nullptr);
  options.ForEach([&]<typename T>(T& field, const char* keyword, auto... /*for_the_command_line*/) {
    if constexpr (std::is_same_v<T, Backend>) {
      std::string name = kBackendNames[0].first;
      list(keyword, name);
      field = BackendNamed(name);
    } else if constexpr (std::is_same_v<T, DType>) {
      std::string name(DTypeName(field));
      list(keyword, name);
      field = PrecisionNamed(name);
    } else {
      list(keyword, field);
    }
  });
  list.RefuseOthers();
  return options;
}

}  // namespace kerf::python
