#include "export/weights.h"

#include <fmt/format.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <system_error>
#include <utility>

#include "ir/buffer.h"
#include "kerf/base/error.h"
#include "runtime/standalone/layout.h"

namespace kerf::aot {
namespace {

constexpr std::string_view kMagic = "KERFWT01";
constexpr int64_t kBlockBytes = 1 << 20;

std::string_view BytesOf(const Array& array) {
  return {reinterpret_cast<const char*>(array.bytes()), array.byte_size()};
}

}  // namespace

Weights::Weights(int file, std::string name) : file_(file), name_(std::move(name)) {
  Write(0, std::string(kMagic).append(sizeof id_, '\0'));
}

int64_t Weights::Add(const Array& array) {
  const std::string_view bytes = BytesOf(array);
  const size_t hash = AddToId(bytes);
  for (auto [known, end] = offsets_.equal_range(hash); known != end; ++known) {
    if (Holds(known->second, bytes)) return known->second;
  }
  const int64_t offset = offsets_.emplace(hash, ir::AlignedBytes(size_))->second;
  Write(offset, bytes);
  return offset;
}

int64_t Weights::Finish(const StateLayout& state) {
  const int64_t start = ir::AlignedBytes(size_);
  AddToId(state.head());
  Write(start, state.head());
  for (const auto& [offset, value] : state.values()) {
    AddToId(BytesOf(value));
    Write(start + offset, BytesOf(value));
  }
  const std::string_view id(reinterpret_cast<const char*>(&id_), sizeof id_);
  Write(offsetof(standalone::Header, id), id);
  if (state.size() > 0) Write(start + int64_t{offsetof(standalone::Header, id)}, id);
  if (ftruncate(file_, size_) != 0) Fail();  // It may end in padding, which nothing has written.
  return start;
}

int64_t Weights::Checksum() const {
  standalone::Checksum sum;
  for (int64_t offset = 0; offset < size_; offset += kBlockBytes) {
    const std::string block = ReadBlock(offset, size_);
    sum.Add(block.data(), std::ssize(block));
  }
  return sum.value();
}

size_t Weights::AddToId(std::string_view bytes) {
  const size_t hash = XXH3_64bits(bytes.data(), bytes.size());
  id_ = id_ * 31 + hash;
  return hash;
}

bool Weights::Holds(int64_t offset, std::string_view bytes) const {
  const int64_t end = offset + std::ssize(bytes);
  if (end > size_) return false;
  for (int64_t at = offset; at < end; at += kBlockBytes) {
    if (ReadBlock(at, end) != bytes.substr(at - offset, kBlockBytes)) return false;
  }
  return true;
}

void Weights::Write(int64_t offset, std::string_view bytes) {
  size_ = std::max(size_, offset + std::ssize(bytes));
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pwrite(file_, bytes.data(), bytes.size(), offset));
    if (count < 0) Fail();
    bytes.remove_prefix(count);
    offset += count;
  }
}

std::string Weights::ReadBlock(int64_t offset, int64_t end) const {
  std::string block(std::min(kBlockBytes, end - offset), '\0');
  for (ssize_t done = 0; done < std::ssize(block);) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(file_, &block[done], block.size() - done, offset + done));
    if (count == 0) errno = EIO;
    if (count <= 0) Fail();
    done += count;
  }
  return block;
}

void Weights::Fail() const {
  throw Error(
      fmt::format("Cannot write \"{}\". {}.", name_, std::generic_category().message(errno)));
}

bool IsExportedWeights(std::string_view content) { return content.starts_with(kMagic); }

}  // namespace kerf::aot
