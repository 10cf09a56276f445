// The systems that a library can be made for, and the processors of each.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/machine.h"

namespace kerf::codegen {

enum class LibraryKind : uint8_t { kShared, kArchive, kObject };

struct Platform {
  enum System : uint8_t { kLinux, kWindows, kMacos, kWeb, kBareMetal };

  std::string_view name, triple;  // As users and LLVM spell it.
  std::string_view family;        // Of its processors.
  System system;
  int64_t pointer_bytes;
  std::array<std::string_view, 3> endings;  // Of files, by LibraryKind. Empty if it has none.

  // With threads and files.
  bool is_hosted() const { return system != kWeb && system != kBareMetal; }
};

std::span<const Platform> Platforms();

// By default this machine's. Throws Error at a name that it does not know.
const Platform& FindPlatform(std::string_view name);

// A kind of processor that a library can be made for.
struct Cpu {
  std::string name;
  int level;  // As an exported library finds it: see standalone::Variant.
  Machine machine;
};

// The dot instructions that a program would use.
struct Dots {
  bool bytes = false, bfloat16 = false;
};

// The named ones, the most demanding first; by default those that suit the program. "native" is the
// best of those that the host runs. Throws Error at a name that it does not know.
std::vector<Cpu> FindCpus(const Platform& platform, std::vector<std::string> names, int threads,
                          Dots wanted = {});

}  // namespace kerf::codegen
