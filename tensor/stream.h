// A series of calls with a state of its own: a conversation's cache, or a recurrent layer's memory.
#pragma once

#include <memory>
#include <utility>

#include "kerf/base/api.h"

namespace kerf {
namespace tensor {
class StreamState;
}

// Within Run, a variable that is assigned becomes a copy that belongs to the stream. All others,
// such as weights, stay shared. So streams run side by side, each on one thread at a time.
//
//   Stream conversation;
//   Array token = conversation.Run([&] { return step(prompt); });
class KERF_API Stream {
 public:
  // The thread is in the stream for as long as it lives.
  class KERF_API Scope {
   public:
    explicit Scope(const Stream& stream);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::shared_ptr<tensor::StreamState> state_;
    tensor::StreamState* previous_;
  };

  Stream();

  template <typename Work>
  auto Run(Work&& work) const {
    const Scope scope(*this);
    return std::forward<Work>(work)();
  }

  // Drops its copies, so that it starts again from the variables' own values.
  void Reset() const;

 private:
  std::shared_ptr<tensor::StreamState> state_;
};

}  // namespace kerf
