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

namespace kerf::aot {
namespace {

constexpr std::string_view kMagic = "KERFWT02", kAnyVersion = "KERFWT";
constexpr int64_t kBlockBytes = 1 << 20;

std::string_view BytesOf(const Array& array) {
  return {reinterpret_cast<const char*>(array.bytes()), array.byte_size()};
}

template <typename T>
std::string_view BytesOf(const T* items, size_t count = 1) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

}  // namespace

Weights::Weights(int file, std::string name)
    : file_(file), name_(std::move(name)), size_(sizeof(standalone::WeightsHeader)) {}

std::optional<int64_t> Weights::Find(int origin) const {
  const auto found = offsets_.find(origin);
  return found == offsets_.end() ? std::nullopt : std::optional(found->second);
}

int64_t Weights::Add(int origin, const Array& array) {
  const auto [place, is_new] = offsets_.emplace(origin, ir::AlignedBytes(size_));
  if (is_new) {
    AddToId(BytesOf(array));
    Write(place->second, BytesOf(array));
  }
  return place->second;
}

int64_t Weights::AddState(const StateLayout& state) {
  if (state.size() == 0) return 0;
  state_ = ir::AlignedBytes(size_);
  AddToId(state.head());
  Write(state_, state.head());
  for (const auto& [offset, value] : state.values()) {
    AddToId(BytesOf(value));
    Write(state_ + offset, BytesOf(value));
  }
  return state_;
}

int64_t Weights::AddAnswers(std::vector<standalone::Answer> answers, int64_t room) {
  const int64_t start = ir::AlignedBytes(size_);
  answer_count_ = std::ssize(answers);
  answers.resize(room);
  Write(start, BytesOf(answers.data(), answers.size()));
  return start;
}

void Weights::Finish(int64_t architecture) {
  standalone::WeightsHeader header = {
      .architecture = architecture, .id = static_cast<int64_t>(id_), .answer_count = answer_count_};
  kMagic.copy(header.magic, sizeof header.magic);
  Write(0, BytesOf(&header));
  if (state_ > 0)
    Write(state_ + int64_t{offsetof(standalone::StateHeader, id)}, BytesOf(&header.id));
  if (ftruncate(file_, size_) != 0) Fail();  // It may end in padding, which nothing has written.
  standalone::Checksum sum;
  for (int64_t offset = standalone::kChecksummedFrom; offset < size_; offset += kBlockBytes) {
    const std::string block = ReadBlock(offset, std::min(offset + kBlockBytes, size_));
    sum.Add(block.data(), std::ssize(block));
  }
  header.checksum = sum.value();
  Write(0, BytesOf(&header));
}

void Weights::AddToId(std::string_view bytes) {
  id_ = id_ * 31 + XXH3_64bits(bytes.data(), bytes.size());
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
  std::string block(end - offset, '\0');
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

bool IsExportedWeights(std::string_view content) { return content.starts_with(kAnyVersion); }

}  // namespace kerf::aot
