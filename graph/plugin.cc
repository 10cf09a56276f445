// Libraries that register layers of their own.
#include <dlfcn.h>
#include <fmt/format.h>

#include "kerf/graph/registry.h"

namespace kerf {

void LoadPlugin(const std::string& path) {
  // A bare name would be looked for among the system's libraries.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* const plugin = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) {
    const std::string cause = dlerror();  // NOLINT(concurrency-mt-unsafe)
    const bool misses_kerf = cause.find("undefined symbol: _Z") != std::string::npos &&
                             cause.find("4kerf") != std::string::npos;
    throw Error(fmt::format("Cannot load the plugin \"{}\". {}.{}", path, cause,
                            misses_kerf ? " Link it with -lkerf, of this release." : ""));
  }
  constexpr char kFunction[] = "_ZN4kerf16RegisteredLayersB5cxx11Ev";
  const void* const theirs = dlsym(plugin, kFunction);
  if (theirs != nullptr && theirs != reinterpret_cast<void*>(&RegisteredLayers)) {
    throw Error(fmt::format(
        "The plugin \"{}\" has registered its layers with a second copy of Kerf. Link both it and "
        "this program to libkerf.so.",
        path));
  }
}

}  // namespace kerf
