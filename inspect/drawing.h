// The layer graph in Graphviz's language, and laid out by it.
#pragma once

#include <string>
#include <vector>

#include "formats/onnx/onnx_file.h"
#include "ir/function.h"
#include "kerf/graph/network.h"

namespace kerf::inspect {

struct Drawing {
  // Nested networks that it expands are clusters.
  Drawing(const Network& network, bool expand_nested);
  // For a program that has no layers: its name scopes, and what flows between them.
  Drawing(const ir::Function& function, const std::string& name);
  explicit Drawing(const formats::OnnxGraph& graph);  // Without its constants.

  // Throws Error if Graphviz is missing or fails.
  std::string ToSvg() const;

  std::string dot;
  std::vector<std::string> scopes;  // The name scope of the node whose id is "n0", "n1" and so on.
};

}  // namespace kerf::inspect
