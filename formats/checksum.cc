#include "formats/checksum.h"

#include <zlib.h>

namespace kerf::formats {

uint32_t Crc32(std::string_view bytes, uint32_t so_far) {
  if (bytes.empty()) return so_far;  // Given a null pointer, zlib would start again.
  return crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace kerf::formats
