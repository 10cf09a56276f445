#include "formats/mapped_file.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include <atomic>
#include <climits>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "formats/file.h"

namespace kerf::formats {
namespace {

constexpr size_t kLargestCopy = 256 << 20;

// The files that are mapped now, by their addresses.
struct Mappings {
  static Mappings& Get() {
    static auto* const mappings = new Mappings();  // A static array may outlive any other static.
    return *mappings;
  }

  std::mutex mutex;
  std::map<const std::byte*, const MappedFile*, std::greater<>> files;
};

// So that a call of Predict takes no lock to learn that there are none.
std::atomic<int> mapping_count = 0;

}  // namespace

std::optional<Array> MappedFile::Map(Descriptor& file, const std::string& path,
                                     const struct stat& status) {
  // Without a reservation, a file that is larger than memory maps too.
  void* const memory = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (memory == MAP_FAILED) return std::nullopt;
  return Array::Borrow(
      {status.st_size}, DType::kUInt8, memory,
      std::make_shared<MappedFile>(std::move(file), path, status, static_cast<std::byte*>(memory)));
}

const MappedFile* MappedFile::Behind(const Array& array) {
  if (mapping_count == 0) return nullptr;
  Mappings& mappings = Mappings::Get();
  const std::lock_guard lock(mappings.mutex);
  const auto found = mappings.files.lower_bound(array.bytes());
  if (found == mappings.files.end()) return nullptr;
  return array.bytes() < found->first + found->second->status_.st_size ? found->second : nullptr;
}

MappedFile::MappedFile(Descriptor file, std::string path, const struct stat& status,
                       std::byte* memory)
    : file_(std::move(file)), path_(std::move(path)), status_(status), memory_(memory) {
  const std::lock_guard lock(Mappings::Get().mutex);
  Mappings::Get().files[memory_] = this;
  ++mapping_count;
}

MappedFile::~MappedFile() {
  const std::lock_guard lock(Mappings::Get().mutex);
  Mappings::Get().files.erase(memory_);
  --mapping_count;
  munmap(memory_, status_.st_size);
}

// The kernel does the copying, since it gives an error where memcpy would get SIGBUS.
void MappedFile::Gather(std::span<const std::byte* const> rows, size_t row_bytes,
                        std::byte* to) const {
  std::vector<iovec> sources;
  for (size_t first = 0; first < rows.size(); first += IOV_MAX) {
    sources.clear();
    for (const std::byte* row : rows.subspan(first, std::min<size_t>(IOV_MAX, rows.size() - first)))
      sources.push_back({const_cast<std::byte*>(row), row_bytes});
    const iovec destination = {to + first * row_bytes, sources.size() * row_bytes};
    const ssize_t copied =
        process_vm_readv(getpid(), &destination, 1, sources.data(), sources.size(), 0);
    if (std::cmp_equal(copied, destination.iov_len)) continue;
    // If the file is whole, a sandbox has forbidden the call, or it has stopped at 2 GiB.
    CheckUnchanged();
    for (size_t i = first; i < first + sources.size(); ++i)
      std::memcpy(to + i * row_bytes, rows[i], row_bytes);
  }
  CheckUnchanged();
}

void MappedFile::CheckUnchanged() const {
  struct stat now{};
  if (fstat(file_.get(), &now) != 0) ThrowErrno("read", path_);
  if (now.st_size == status_.st_size && now.st_mtim.tv_sec == status_.st_mtim.tv_sec &&
      now.st_mtim.tv_nsec == status_.st_mtim.tv_nsec) {
    return;
  }
  throw Error(fmt::format(
      "\"{}\" was rewritten while it was in use, and is too large for Kerf to have kept a copy. "
      "Write new data under another name.",
      path_));
}

void Evict(const Array& part) {
  if (MappedFile::Behind(part) == nullptr) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(part.bytes()) % getpagesize();
  madvise(const_cast<std::byte*>(part.bytes()) - into_page, part.byte_size() + into_page,
          MADV_DONTNEED);
}

Array Detach(const Array& array) {
  if (MappedFile::Behind(array) == nullptr) {
    const bool is_aligned =
        reinterpret_cast<uintptr_t>(array.bytes()) % ByteSize(array.dtype()) == 0;
    return is_aligned ? array : array.Clone();
  }
  if (array.byte_size() > kLargestCopy) return array;
  constexpr int64_t kBlock = 1 << 20;  // In elements.
  const Array flat = array.Reshape({array.size()});
  Array copy = Array::Uninitialized(array.shape(), array.dtype());
  for (int64_t start = 0; start < flat.size(); start += kBlock) {
    const Array block = flat.Rows(start, std::min(start + kBlock, flat.size()));
    std::memcpy(copy.bytes() + start * ByteSize(flat.dtype()), block.bytes(), block.byte_size());
    Evict(block);
  }
  return copy;
}

}  // namespace kerf::formats
