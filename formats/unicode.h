// Encodings and the comparison of text, by ICU.
#pragma once

#include <string>
#include <string_view>

namespace kerf::formats {

// UTF-8 as it is. Text that begins with a byte-order mark is decoded into `storage`.
std::string_view AsUtf8(std::string_view bytes, std::string& storage);

// Between UTF-8 and an encoding such as "UTF-32LE". What is invalid becomes U+FFFD.
std::string Decode(std::string_view bytes, const char* encoding);
std::u32string ToUtf32(std::string_view text);

// Whether it is valid, and no decoder has had to replace a part of it.
bool IsUtf8(std::string_view text);

// What texts have in common if they differ only in case or in how their letters are composed.
std::string Folded(std::string_view text);

}  // namespace kerf::formats
