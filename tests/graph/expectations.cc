#include "tests/graph/expectations.h"

namespace kerf::test {

std::string Names(const std::vector<Ref<Layer>>& layers) {
  std::string text;
  for (const Ref<Layer>& layer : layers) text += (text.empty() ? "" : " ") + layer->name();
  return text;
}

std::string Paths(const std::vector<Variable>& variables) {
  std::string text;
  for (const Variable& variable : variables) text += (text.empty() ? "" : " ") + variable.path();
  return text;
}

}  // namespace kerf::test
