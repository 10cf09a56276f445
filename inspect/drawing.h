// The layer graph as boxes and arrows.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/onnx/onnx_file.h"
#include "ir/function.h"
#include "kerf/graph/network.h"

namespace kerf::inspect {

struct Drawing {
  // Nested networks that it expands are frames round their layers.
  Drawing(const Network& network, bool expand_nested);
  // For a program that has no layers: its name scopes, and what flows between them.
  Drawing(const ir::Function& function, const std::string& name);
  explicit Drawing(const formats::OnnxGraph& graph);  // Without its constants.

  // In both, the boxes' ids are "n0", "n1" and so on.
  std::string ToDot() const;
  std::string ToSvg() const;

  struct Box {
    std::string scope, title, detail;
  };
  struct Frame {
    std::string title;
    size_t first, end;  // Of its boxes. A frame comes before those within it.
  };

  std::vector<Box> boxes;
  std::vector<std::pair<size_t, size_t>> arrows;
  std::vector<Frame> frames;
};

}  // namespace kerf::inspect
