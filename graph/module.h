// A named owner of variables and of other modules, and the one traversal that finds them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/ref.h"
#include "kerf/tensor/name_scope.h"
#include "kerf/tensor/variable.h"

namespace kerf {

// Starts default names from "dense" again, as Keras's clear_session does.
KERF_API void ResetDefaultNames();

// A variable or a module, and the names, keys and list positions that lead to it.
struct Member {
  std::vector<std::string> path;
  Variable variable;
  Ref<Module> module;
};

struct FlattenOptions {
  bool recursive = true;
  std::function<bool(const Member&)> predicate{};
  // Orders each module's members by the key of their name, which is by default the name itself.
  // Members with equal keys stay in the order in which they were tracked.
  std::function<std::string(const std::string& name)> key{};
  // Reports a shared object under each of its paths, rather than once.
  bool with_path = false;
};

class KERF_API Module {
 public:
  // The default name is the class's in snake case, numbered so as to be unique: "dense_1".
  explicit Module(std::string name = "");
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module();

  const std::string& name() const;
  void set_name(std::string name);
  // The name under which the class is registered, or else its C++ name without namespaces.
  virtual std::string class_name() const;

  // The name after the scope in which the module was made.
  std::string name_scope() const;
  template <typename Function>
  decltype(auto) WithNameScope(Function&& function) const {
    const NameScope scope(parent_scope_, name());
    return std::forward<Function>(function)();
  }

  // The module's own members, and then those of each module among them.
  std::vector<Member> Flatten(const FlattenOptions& options = {}) const;

  virtual std::vector<Variable> variables() const;
  std::vector<Variable> trainable_variables() const;
  std::vector<Ref<Module>> submodules() const;

  // Internal. Whether Make was given more than a name or a struct of the usual options.
  bool was_given_arguments() const { return was_given_arguments_; }

 protected:
  // Makes a member of a Variable, a Ref, or vectors and string-keyed maps of those, to any depth:
  //
  //   Ref<Layer> dense_ = Track("dense", layers::Dense(8));
  template <typename T>
  T Track(const std::string& name, T member) {
    AddMember(name, [member](Member at, auto& found) { Collect(member, std::move(at), found); });
    return member;
  }
  // The same for a field that will be assigned or added to later: Track("blocks", &blocks_).
  // A module that is itself a field is tracked in this way too.
  template <typename T>
  void Track(const std::string& name, T* field) {
    AddMember(name, [field](Member at, auto& found) { Collect(*field, std::move(at), found); });
  }

  // Appends what a member holds at the moment, each with a path that extends that of `at`.
  using Collector = std::function<void(Member at, std::vector<Member>& found)>;
  // Replaces any member of the same name.
  void AddMember(const std::string& name, Collector collect);

  // Make calls this once the object is whole.
  virtual void Made();

 private:
  friend class Ownership;
  template <typename T, typename... Parameters>
  friend Ref<T> Make(Parameters&&... parameters);

  template <typename T>
  static void Collect(T& value, Member at, std::vector<Member>& found) {
    if constexpr (std::is_base_of_v<Variable, T>) {
      at.variable = value;
      if (value) found.push_back(std::move(at));
    } else if constexpr (std::is_convertible_v<T&, Ref<Module>>) {
      at.module = value;
      if (at.module) found.push_back(std::move(at));
    } else {
      at.path.emplace_back();
      for (std::size_t position = 0; auto& item : value) {
        if constexpr (requires { typename T::mapped_type; }) {
          at.path.back() = item.first;
          Collect(item.second, at, found);
        } else {
          at.path.back() = std::to_string(position++);
          Collect(item, at, found);
        }
      }
    }
  }

  mutable std::string name_;  // The default is chosen late, since it takes the class's name.
  std::string parent_scope_;
  std::vector<std::pair<std::string, Collector>> members_;
  std::weak_ptr<Module> self_;
  std::shared_ptr<Module> borrowed_;
  bool was_given_arguments_ = false;
};

// Makes a module, layer or model on the heap, for the graphs that use it to keep alive.
template <typename T, typename... Parameters>
Ref<T> Make(Parameters&&... parameters) {
  const Ref<T> made(std::make_shared<T>(std::forward<Parameters>(parameters)...));
  Module& module = *made;
  module.was_given_arguments_ = !((std::is_convertible_v<Parameters, std::string> || requires {
                                    parameters.name.empty();
                                  }) && ...);
  module.Made();
  return made;
}

}  // namespace kerf
