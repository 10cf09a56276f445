#include "codegen/weights_section.h"

#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/buffer.h"
#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

constexpr std::string_view kSection = ".kerf_weights";

// Both Linux targets are 64-bit and little-endian, as this machine is.
template <typename Header>
std::vector<Header> ReadTable(const std::string& elf, uint64_t offset, size_t count) {
  std::vector<Header> table(count);
  elf.copy(reinterpret_cast<char*>(table.data()), count * sizeof(Header), offset);
  return table;
}

template <typename Header>
void WriteTable(std::string& elf, uint64_t offset, const std::vector<Header>& table) {
  std::copy_n(reinterpret_cast<const char*>(table.data()), table.size() * sizeof(Header),
              &elf[offset]);
}

uint64_t RoundUp(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

std::string DefineWeightsSection(std::string_view symbol, int64_t bytes) {
  return fmt::format(".pushsection {},\"a\",%nobits\n.balign {}\n{}:\n.zero {}\n.popsection\n",
                     kSection, ir::kBufferAlignment, symbol, bytes);
}

Binary OpenWeightsSection(std::string elf) {
  const Elf64_Ehdr file = ReadTable<Elf64_Ehdr>(elf, 0, 1)[0];
  auto segments = ReadTable<Elf64_Phdr>(elf, file.e_phoff, file.e_phnum);
  auto sections = ReadTable<Elf64_Shdr>(elf, file.e_shoff, file.e_shnum);
  const auto weights = std::ranges::find_if(sections, [&](const Elf64_Shdr& section) {
    return kSection == &elf[sections[file.e_shstrndx].sh_offset + section.sh_name];
  });
  if (weights == sections.end()) return {std::move(elf), ""};

  // What comes before the weights ends at `cut`, and they are to begin at `start`.
  uint64_t cut = weights->sh_offset, start = RoundUp(cut, weights->sh_addralign);
  uint64_t alignment = 1;
  for (Elf64_Phdr& segment : segments) {
    alignment = std::max(alignment, segment.p_align);
    if (segment.p_type != PT_LOAD || weights->sh_addr - segment.p_vaddr >= segment.p_memsz)
      continue;
    cut = segment.p_offset + segment.p_filesz;
    start = segment.p_offset + weights->sh_addr - segment.p_vaddr;
    segment.p_filesz = start + weights->sh_size - segment.p_offset;
  }
  if (weights->sh_type != SHT_NOBITS || start < cut)
    throw Error("The linker put something after the weights, which is a fault in Kerf.");

  // What follows them moves from `next` on, by as little as keeps it aligned.
  uint64_t next = file.e_shoff;
  for (const Elf64_Shdr& section : sections) {
    alignment = std::max(alignment, section.sh_addralign);
    if (&section != &*weights && section.sh_offset >= cut) next = std::min(next, section.sh_offset);
  }
  const uint64_t end = start + weights->sh_size;
  const uint64_t shift = RoundUp(std::max(end, next) - next, alignment);
  for (Elf64_Phdr& segment : segments) segment.p_offset += segment.p_offset >= next ? shift : 0;
  for (Elf64_Shdr& section : sections) section.sh_offset += section.sh_offset >= next ? shift : 0;
  weights->sh_type = SHT_PROGBITS;
  weights->sh_offset = start;

  Elf64_Ehdr moved = file;
  moved.e_shoff += shift;
  WriteTable(elf, 0, std::vector{moved});
  WriteTable(elf, file.e_phoff, segments);
  WriteTable(elf, file.e_shoff, sections);
  return {elf.substr(0, cut).append(start - cut, '\0'),
          std::string(next + shift - end, '\0').append(elf, next)};
}

}  // namespace kerf::codegen
