// Reading files. replace_file.cc writes them.
#include "formats/file.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>

#include "formats/descriptor.h"
#include "formats/mapped_file.h"

namespace kerf::formats {
namespace {

// Mapping one of this size gains nothing, and hides reads beyond its end from the sanitizers.
constexpr size_t kSmallFile = 64 << 10;

Array ReadStream(const Descriptor& file, const std::string& path) {
  const auto content = std::make_shared<std::string>();
  char block[1 << 16];
  while (const ssize_t count = read(file.get(), block, sizeof block)) {
    if (count < 0 && errno != EINTR) ThrowErrno("read", path);
    if (count > 0) content->append(block, count);
  }
  if (content->size() <= kSmallFile) return AsBytes(*content);
  return Array::Borrow({std::ssize(*content)}, DType::kUInt8, content->data(), content);
}

}  // namespace

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

Array ReadFile(const std::string& path) {
  Descriptor file(path, O_RDONLY);
  struct stat status{};
  if (!file.is_open() || fstat(file.get(), &status) != 0) ThrowErrno("read", path);
  if (std::cmp_greater(status.st_size, kSmallFile)) {
    if (const std::optional<Array> bytes = MappedFile::Map(file, path, status)) return *bytes;
  }
  return ReadStream(file, path);
}

Array ReadPlainFile(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw Error(fmt::format("\"{}\" is not a plain file.", path));
  }
  return ReadFile(path);
}

void VisitFiles(const std::string& folder,
                const std::function<bool(const std::string&, const std::string&)>& visit) try {
  for (std::filesystem::recursive_directory_iterator entry(folder); entry != end(entry); ++entry) {
    const std::filesystem::path& path = entry->path();
    if (path.filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory() &&
               !visit(path, absl::AsciiStrToLower(path.extension().native()))) {
      return;
    }
  }
} catch (const std::filesystem::filesystem_error& cause) {
  throw Error(fmt::format("Cannot list \"{}\". {}.", folder, cause.code().message()));
}

Array AsBytes(std::string_view text) {
  Array bytes = Array::Uninitialized({std::ssize(text)}, DType::kUInt8);
  std::ranges::copy(text, bytes.data<uint8_t>());
  return bytes;
}

}  // namespace kerf::formats
