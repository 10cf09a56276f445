// TensorBoard's logs: a file of checksummed records, each an Event of events.proto.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "kerf/base/shape.h"

namespace kerf::events {
class Event;
}

namespace kerf::formats {

struct GraphNode {
  std::string name;  // TensorBoard groups nodes by the parts between its slashes.
  std::string op;
  std::vector<std::string> inputs;
  std::vector<Shape> output_shapes;
};

// Each event is flushed as it is written. Failures throw Error.
class EventFile {
 public:
  // Begins a new file in `folder`, which it makes if need be.
  explicit EventFile(const std::string& folder);

  void WriteScalar(const std::string& tag, double value, int64_t step);
  void WriteGraph(const std::vector<GraphNode>& nodes);

 private:
  void Write(events::Event& event);

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace kerf::formats
