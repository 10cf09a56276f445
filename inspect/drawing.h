// The layer graph in Graphviz's language, and laid out by it.
#pragma once

#include <string>
#include <vector>

#include "kerf/graph/network.h"

namespace kerf::inspect {

struct Drawing {
  // Nested networks that it expands are clusters.
  Drawing(const Network& network, bool expand_nested);

  // Throws Error if Graphviz is missing or fails.
  std::string ToSvg() const;

  std::string dot;
  std::vector<std::string> scopes;  // The name scope of the node whose id is "n0", "n1" and so on.
};

}  // namespace kerf::inspect
