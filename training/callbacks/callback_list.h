// The callbacks of one call of Fit, Evaluate or Predict, attached to it for as long as it lasts.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "kerf/training/callbacks/callback.h"

namespace kerf::training {

class CallbackList {
 public:
  CallbackList(const Callbacks& callbacks, Model& model, const Callback::Params& params = {})
      : model(model), params(params) {
    for (const Ref<Callback>& callback : callbacks) {
      if (!callback) throw Error("One of the callbacks is null.");
      callbacks_.push_back(callback.get());
    }
    outer_ = std::exchange(innermost_, this);
  }
  CallbackList(const CallbackList&) = delete;
  CallbackList& operator=(const CallbackList&) = delete;
  ~CallbackList() { innermost_ = outer_; }

  // The call on this thread that the callback is taking part in.
  static const CallbackList& Of(const Callback& callback) {
    for (const CallbackList* list = innermost_; list != nullptr; list = list->outer_) {
      if (std::ranges::count(list->callbacks_, &callback) > 0) return *list;
    }
    throw Error("A callback has a model only inside Fit, Evaluate or Predict.");
  }

  const std::vector<Callback*>& all() const { return callbacks_; }

  template <typename Hook, typename... Arguments>
  void Call(Hook hook, Arguments&&... arguments) const {
    for (Callback* callback : callbacks_) (callback->*hook)(arguments...);
  }

  Model& model;
  Callback::Params params;
  TensorSpecs batch;  // Of Fit's first step.

 private:
  std::vector<Callback*> callbacks_;
  const CallbackList* outer_;  // A hook may itself call Evaluate with callbacks.
  static inline thread_local const CallbackList* innermost_ = nullptr;
};

}  // namespace kerf::training
