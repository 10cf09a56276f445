// Kernels for several machines, their data and a runtime, as one object file that stands alone.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/machine.h"
#include "codegen/program.h"
#include "ir/symbols.h"

namespace kerf::codegen {

// 64 bits of constant data: a number, or an address.
struct Word {
  Word(int64_t number) : number(number) {}
  // Of more words. With none it is null.
  static Word Of(std::vector<Word> words);
  static Word OfEntry(std::string symbol);
  // A zero is added, as for a C string. The bytes must outlive the word.
  static Word OfBytes(std::string_view bytes);
  static Word OfWeights();

  int64_t number;
  std::vector<Word> words;
  std::string symbol;
  std::string_view bytes;
};

struct LibraryParts {
  struct Variant {
    Machine machine;
    std::vector<EntryPoint> entries;
  };
  std::vector<Variant> variants;  // Of one architecture.

  // A function of the type Formulas.
  struct Formulas {
    std::string name;
    ir::Symbols symbols;
    ir::Sizes values;
  };
  std::vector<Formulas> formulas;

  std::string_view runtime;  // LLVM bitcode.
  std::string data_symbol;   // What it calls the data.
  std::vector<Word> data;
  int64_t weights_bytes = 0;  // See weights_section.h. With none, there is no such section.
  // The only symbols that are exported: the runtime's that begin with the first, which becomes the
  // second, and further C strings.
  std::string runtime_prefix, prefix;
  std::map<std::string, std::string> strings;
};

std::string EmitLibraryObject(const LibraryParts& parts);

}  // namespace kerf::codegen
