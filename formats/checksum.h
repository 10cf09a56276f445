// CRC-32, as in zip files.
#pragma once

#include <cstdint>
#include <string_view>

namespace kerf::formats {

// Goes on from `so_far`, the checksum of the bytes before these.
uint32_t Crc32(std::string_view bytes, uint32_t so_far = 0);

}  // namespace kerf::formats
