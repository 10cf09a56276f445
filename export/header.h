// The C header of an exported library.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "export/library.h"
#include "ir/symbols.h"

namespace kerf::aot {

// What a library shows its callers, in its header and in its kerf_info.
struct Interface {
  struct Port {
    std::string name;
    ir::Type type;
  };
  struct Call {
    explicit Call(const ExportedCall& call);

    int64_t batch;  // Zero if it is free.
    std::vector<Port> inputs, outputs;
    ir::Symbols symbols;
    std::vector<ir::Condition> conditions;
  };

  Call predict;
  std::optional<Call> train;
  int64_t workspace_bytes = 0, state_bytes = 0, self_test_bytes = 0;
  int64_t least_workspace_bytes = 0;  // Without an arena.
  std::vector<std::string> cpus;
};

// For each axis of each input, its place among the call's free sizes, or -1.
std::vector<Shape> SizePlaces(const Interface::Call& call);

// In quotes, with nothing left that could end a comment, begin one, or be a trigraph.
std::string Quoted(std::string_view text);

// Names stay text, whatever they hold.
std::string WriteHeader(const LibraryPlan& plan, const Interface& interface);

}  // namespace kerf::aot
