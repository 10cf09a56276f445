#include "kerf/inspect/version.h"

#include <fmt/format.h>
#include <gnu/libc-version.h>

#include "formats/keras/hdf5_image.h"
#include "runtime/compiler.h"

namespace kerf {

std::string Version() { return KERF_VERSION; }

std::string DescribeSystem() {
  const runtime::Compiler compiler({.cache = false});
  const codegen::Machine& machine = compiler.machine();
  std::string features;
  for (const char* name : {"sse4.2", "avx", "avx2", "fma", "avx512f", "avx512vl", "amx-tile"}) {
    if (("," + machine.features + ",").find(fmt::format(",+{},", name)) == std::string::npos)
      continue;
    features += fmt::format(" {}", name);
  }
  return fmt::format(
      "kerf {}\nprocessor: {}, {} threads, {}-bit vectors, {} KiB of cache a core\nfeatures:{}\n"
      "libraries: LLVM {}, oneDNN {}, HDF5 {}, glibc {}\n",
      Version(), machine.cpu, machine.threads, 8 * machine.vector_bytes, machine.cache_bytes >> 10,
      features, codegen::LlvmVersion(), runtime::onednn::Version(), formats::Hdf5Version(),
      gnu_get_libc_version());
}

}  // namespace kerf
