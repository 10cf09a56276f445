// Shared handles to modules, layers and models.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

class Module;
struct CallOptions;

// Internal. What Ref needs of a Module, which is incomplete here.
class KERF_API Ownership {
  template <typename>
  friend class Ref;

  static void Adopt(const std::shared_ptr<Module>& module);
  static std::shared_ptr<Module> Share(Module& module);
  static Module* Check(const std::shared_ptr<Module>& module);
};

// A shared pointer that can be called as the layer can. Make returns one.
template <typename T>
class Ref {
 public:
  Ref() = default;
  Ref(std::nullptr_t) {}
  template <typename U>
    requires std::is_base_of_v<T, U>
  Ref(const Ref<U>& other) : module_(other.module_) {}
  template <typename U>
    requires std::is_base_of_v<T, U>
  explicit Ref(std::shared_ptr<U> owner) : module_(std::move(owner)) {
    Ownership::Adopt(module_);
  }
  // Shares a module that Make made. One that is a local variable or a member is borrowed instead,
  // and to use the Ref after its end is an Error.
  Ref(T& module) : module_(Ownership::Share(module)) {}

  explicit operator bool() const { return module_ != nullptr; }
  T* get() const { return module_ ? &**this : nullptr; }
  T& operator*() const { return static_cast<T&>(*Ownership::Check(module_)); }
  T* operator->() const { return &**this; }

  template <typename U>
  bool operator==(const Ref<U>& other) const {
    return module_ == other.module_;
  }

  // Null unless the module is a U.
  template <typename U>
  Ref<U> As() const {
    U* derived = dynamic_cast<U*>(get());
    return derived ? Ref<U>(*derived) : Ref<U>();
  }

  template <typename Options = CallOptions>
  Tensor operator()(const Tensors& inputs, const Options& options = {}) const {
    return (**this)(inputs, options);
  }
  template <typename Options = CallOptions>
  Array operator()(const Arrays& inputs, const Options& options = {}) const {
    return (**this)(inputs, options);
  }

 private:
  template <typename>
  friend class Ref;

  std::shared_ptr<Module> module_;
};

}  // namespace kerf
