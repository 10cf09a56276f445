// The names that variables and traced ops are given.
#pragma once

#include <string>

#include "kerf/base/api.h"

namespace kerf {

// Until its end, this thread's new variables and traced ops are named "<outer scope>/<name>/...".
class KERF_API NameScope {
 public:
  explicit NameScope(const std::string& name);
  // Inside `parent`, whatever the current scope is.
  NameScope(const std::string& parent, const std::string& name);
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

  static const std::string& current();
  static std::string Join(const std::string& parent, const std::string& name);

 private:
  std::string previous_;
};

}  // namespace kerf
