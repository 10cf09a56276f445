#include "export/state.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "ir/buffer.h"
#include "kerf/base/error.h"

namespace kerf::aot {
namespace {

constexpr std::string_view kMagic = "KERFST02", kMagicWithoutIdentity = "KERFST01";
constexpr int64_t kUnnumbered = -1;

struct Head {
  char magic[kMagic.size()];
  int64_t id, numbered_count, entry_count;
};

struct Entry {
  int64_t number, offset, bytes;
};

template <typename T>
T ReadAt(std::string_view state, size_t offset) {
  if (offset + sizeof(T) > state.size()) throw Error("It is cut short.");
  T value;
  std::memcpy(&value, state.data() + offset, sizeof value);
  return value;
}

}  // namespace

StateLayout::StateLayout(const Variables& changed, const Variables& numbered,
                         const std::vector<int64_t>& identity) {
  if (changed.empty()) return;
  Head head = {{}, 0, std::ssize(numbered), std::ssize(changed)};
  kMagic.copy(head.magic, kMagic.size());
  head_.assign(reinterpret_cast<const char*>(&head), sizeof head);
  head_.resize(sizeof(Head) + changed.size() * sizeof(Entry));
  const int64_t trait_count = std::ssize(identity);
  head_.append(reinterpret_cast<const char*>(&trait_count), sizeof trait_count);
  for (const int64_t& trait : identity)
    head_.append(reinterpret_cast<const char*>(&trait), sizeof trait);
  size_ = std::ssize(head_);
  for (size_t i = 0; i < changed.size(); ++i) {
    const Array& contents = changed[i]->contents();
    const auto found = std::ranges::find(numbered, changed[i]);
    const Entry entry = {found == numbered.end() ? kUnnumbered : found - numbered.begin(),
                         ir::AlignedBytes(size_), static_cast<int64_t>(contents.byte_size())};
    std::memcpy(&head_[sizeof(Head) + i * sizeof(Entry)], &entry, sizeof entry);
    offsets_[changed[i].get()] = entry.offset;
    values_.emplace_back(entry.offset, contents);
    size_ = entry.offset + entry.bytes;
  }
}

std::optional<int64_t> StateLayout::OffsetOf(const runtime::Storage& variable) const {
  const auto found = offsets_.find(&variable);
  return found == offsets_.end() ? std::nullopt : std::optional(found->second);
}

StoredState ReadState(std::string_view state, const Variables& numbered) {
  if (!state.starts_with(kMagic) && !state.starts_with(kMagicWithoutIdentity))
    throw Error("It is not the state of a library that Kerf made.");
  const auto head = ReadAt<Head>(state, 0);
  constexpr std::string_view kRemedy =
      "Use the model, and the optimizer, that the library was made from.";
  if (head.numbered_count != std::ssize(numbered)) {
    throw Error(
        fmt::format("It is for {} weights and optimizer variables, but the model has {}. {}",
                    head.numbered_count, numbered.size(), kRemedy));
  }
  if (head.entry_count < 0) throw Error("It is damaged.");
  StoredState stored;
  stored.values.resize(numbered.size());
  for (int64_t i = 0; i < head.entry_count; ++i) {
    const auto entry = ReadAt<Entry>(state, sizeof(Head) + i * sizeof(Entry));
    if (entry.number == kUnnumbered) continue;
    if (entry.number < 0 || entry.number >= head.numbered_count ||
        std::cmp_not_equal(entry.bytes, numbered[entry.number]->contents().byte_size())) {
      throw Error(fmt::format("Its variable {} has {} bytes, and the model has no such one. {}",
                              entry.number, entry.bytes, kRemedy));
    }
    if (entry.offset < 0 || entry.offset > std::ssize(state) - entry.bytes)
      throw Error("It is cut short.");
    stored.values[entry.number] = state.substr(entry.offset, entry.bytes);
  }
  if (state.starts_with(kMagicWithoutIdentity)) return stored;
  size_t offset = sizeof(Head) + head.entry_count * sizeof(Entry);
  for (auto count = ReadAt<int64_t>(state, offset); count > 0; --count)
    stored.identity.push_back(ReadAt<int64_t>(state, offset += sizeof(int64_t)));
  return stored;
}

}  // namespace kerf::aot
