// The callbacks of one call of Fit, Evaluate or Predict, attached to it for as long as it lasts.
#pragma once

#include <utility>
#include <vector>

#include "kerf/training/callback.h"

namespace kerf::training {

class CallbackList {
 public:
  CallbackList(const Callbacks& callbacks, Model& model, const Callback::Params& params = {})
      : model(model), params(params) {
    for (const Ref<Callback>& callback : callbacks) {
      if (!callback) throw Error("One of the callbacks is null.");
      callbacks_.push_back(callback.get());
    }
    for (Callback* callback : callbacks_) outer_.push_back(std::exchange(callback->list_, this));
  }
  CallbackList(const CallbackList&) = delete;
  CallbackList& operator=(const CallbackList&) = delete;
  ~CallbackList() {
    for (size_t i = callbacks_.size(); i-- > 0;) callbacks_[i]->list_ = outer_[i];
  }

  static const CallbackList& Of(const Callback& callback) { return callback.list(); }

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
  std::vector<const CallbackList*> outer_;  // A hook may itself call Evaluate with callbacks.
};

}  // namespace kerf::training
