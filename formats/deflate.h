// Compression in zlib's format, which browsers call "deflate".
#pragma once

#include <string>
#include <string_view>

namespace kerf::formats {

std::string Deflate(std::string_view bytes);

}  // namespace kerf::formats
