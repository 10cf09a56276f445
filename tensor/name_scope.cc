#include "kerf/tensor/name_scope.h"

#include <utility>

#include "tensor/trace.h"

namespace kerf {
namespace {

thread_local std::string current_scope;

void SetScope(std::string scope) {
  current_scope = std::move(scope);
  if (tensor::Trace* trace = tensor::Trace::Current()) trace->function().set_scope(current_scope);
}

}  // namespace

NameScope::NameScope(const std::string& name) : NameScope(current_scope, name) {}

NameScope::NameScope(const std::string& parent, const std::string& name)
    : previous_(current_scope) {
  SetScope(Join(parent, name));
}

NameScope::~NameScope() { SetScope(std::move(previous_)); }

const std::string& NameScope::current() { return current_scope; }

std::string NameScope::Join(const std::string& parent, const std::string& name) {
  return parent.empty() ? name : parent + "/" + name;
}

}  // namespace kerf
