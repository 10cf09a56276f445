#include "formats/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <system_error>

namespace kerf::formats {
namespace {

// Mapping one of this size gains nothing, and hides reads beyond its end from the sanitizers.
constexpr size_t kSmallFile = 64 << 10;

[[noreturn]] void ThrowErrno(std::string_view verb, const std::string& path, int code = errno) {
  throw Error(
      fmt::format("Cannot {} \"{}\". {}.", verb, path, std::generic_category().message(code)));
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  bool is_open() const { return descriptor_ >= 0; }
  int get() const { return descriptor_; }

  bool WriteAll(std::string_view content) const {
    while (!content.empty()) {
      const ssize_t count = write(descriptor_, content.data(), content.size());
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) content.remove_prefix(count);
    }
    return true;
  }

 private:
  int descriptor_;
};

// The files that are mapped now: their sizes by their addresses.
struct Mappings {
  static Mappings& Get() {
    static auto* const mappings = new Mappings();  // A static array may outlive any other static.
    return *mappings;
  }

  std::mutex mutex;
  std::map<std::byte*, size_t, std::greater<>> sizes;
};

std::shared_ptr<void> Own(std::byte* memory, size_t size) {
  const std::lock_guard lock(Mappings::Get().mutex);
  Mappings::Get().sizes[memory] = size;
  return {memory, [size](std::byte* start) {
            const std::lock_guard lock(Mappings::Get().mutex);
            Mappings::Get().sizes.erase(start);
            munmap(start, size);
          }};
}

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

// What is at an output path now.
struct Destination {
  // With symbolic links followed, so that the file is replaced and the link kept.
  std::string path;
  bool exists = false;
  mode_t mode = 0;

  // A pipe or a device is written to, never replaced.
  bool is_stream() const { return exists && !S_ISREG(mode); }
};

Destination Inspect(const std::string& path) {
  struct stat status{};
  if (path.empty() || path.find('\0') != std::string::npos) ThrowErrno("write", path, ENOENT);
  if (stat(path.c_str(), &status) != 0) return {.path = path};
  if (S_ISDIR(status.st_mode)) ThrowErrno("write", path, EISDIR);
  if (access(path.c_str(), W_OK) != 0) ThrowErrno("write", path);
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return {.path = real ? real.get() : path, .exists = true, .mode = status.st_mode};
}

std::string TemporaryBeside(const std::string& path) {
  static std::atomic<int> count = 0;
  return fmt::format("{}.kerf-{}-{}.tmp", path.substr(0, path.rfind('/') + 1), getpid(), count++);
}

// A file's successor, which is removed again unless it is finished.
class Replacement {
 public:
  explicit Replacement(std::string path) : path_(std::move(path)), destination_(Inspect(path_)) {}
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  bool is_stream() const { return destination_.is_stream(); }

  void Write(std::string_view content) {
    const std::string name = is_stream() ? path_ : TemporaryBeside(destination_.path);
    const Descriptor file(name, is_stream() ? O_WRONLY : O_WRONLY | O_CREAT | O_EXCL);
    if (!file.is_open()) ThrowErrno("write", path_);
    if (!is_stream()) {
      temporary_ = name;
      if (destination_.exists) fchmod(file.get(), destination_.mode & ACCESSPERMS);
    }
    if (!file.WriteAll(content) || (!is_stream() && fsync(file.get()) != 0))
      ThrowErrno("write", path_);
  }

  void Finish() {
    if (is_stream()) return;
    if (rename(temporary_.c_str(), destination_.path.c_str()) != 0) ThrowErrno("write", path_);
    temporary_.clear();
  }

 private:
  std::string path_;
  Destination destination_;
  std::string temporary_;
};

}  // namespace

Array ReadPlainFile(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw Error(fmt::format("\"{}\" is not a plain file.", path));
  }
  return ReadFile(path);
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

Array ReadFile(const std::string& path) {
  const Descriptor file(path, O_RDONLY);
  struct stat status{};
  if (!file.is_open() || fstat(file.get(), &status) != 0) ThrowErrno("read", path);
  const size_t size = status.st_size;
  if (size <= kSmallFile) return ReadStream(file, path);
  // Without a reservation, a file that is larger than memory maps too.
  void* memory =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (memory == MAP_FAILED) return ReadStream(file, path);
  return Array::Borrow({status.st_size}, DType::kUInt8, memory,
                       Own(static_cast<std::byte*>(memory), size));
}

void Evict(const Array& part) {
  Mappings& mappings = Mappings::Get();
  const std::lock_guard lock(mappings.mutex);
  const auto found = mappings.sizes.lower_bound(part.bytes());
  if (found == mappings.sizes.end() || part.bytes() >= found->first + found->second) return;
  const size_t offset = part.bytes() - found->first;
  const size_t into_page = offset % getpagesize();
  madvise(found->first + offset - into_page, part.byte_size() + into_page, MADV_DONTNEED);
}

void ReplaceFile(const std::string& path, std::string_view content) {
  ReplaceFiles({{path, content}});
}

void ReplaceFiles(const std::vector<NewFile>& files) {
  std::deque<Replacement> replacements;
  for (const auto& [path, content] : files) replacements.emplace_back(path).Write(content);
  for (Replacement& replacement : replacements) replacement.Finish();
}

void CheckReplaceable(const std::string& path) {
  Replacement trial(path);
  if (!trial.is_stream()) trial.Write("");
}

void CreateFolderOf(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code failure;
  if (!folder.empty()) std::filesystem::create_directories(folder, failure);
  if (failure) ThrowErrno("write", path, failure.value());
}

void RemoveUnfinishedFiles(const std::string& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(".kerf-") && name.ends_with(".tmp")) unlink(entry.path().c_str());
  }
}

Array AsBytes(std::string_view text) {
  Array bytes = Array::Uninitialized({std::ssize(text)}, DType::kUInt8);
  std::ranges::copy(text, bytes.data<uint8_t>());
  return bytes;
}

}  // namespace kerf::formats
