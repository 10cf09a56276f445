#include "formats/snake_case.h"

#include <absl/strings/ascii.h>

namespace kerf::formats {

std::string SnakeCase(std::string_view class_name) {
  const auto is_lower = [&](size_t i) {
    return i < class_name.size() && absl::ascii_islower(class_name[i]);
  };
  std::string snake;
  for (size_t i = 0; i < class_name.size(); ++i) {
    const char letter = class_name[i];
    if (!absl::ascii_isalnum(letter) && letter != '_') continue;
    if (i > 0 && absl::ascii_isupper(letter) && (is_lower(i + 1) || is_lower(i - 1))) snake += '_';
    snake += absl::ascii_tolower(letter);
  }
  return snake;
}

}  // namespace kerf::formats
