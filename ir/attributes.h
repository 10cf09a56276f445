// What an op is told besides its operands: one struct for each family of ops. Sizes that the
// result's type states, as a reshape's or a slice's, are no attributes.
//
// `Fields` calls visit(name, member) for each member that the text form shows as name=value.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/type.h"
#include "kerf/base/array.h"

namespace kerf::ir {

struct NoAttributes {
  static void Fields(auto& /*self*/, auto /*visit*/) {}
};

struct Literal {
  Array value;

  static void Fields(auto& /*self*/, auto /*visit*/) {}
};

struct Along {
  Dims axes;

  static void Fields(auto& self, auto visit) { visit("axes", self.axes); }
};

struct Normalization {
  Dims axes;
  double epsilon = 0;

  static void Fields(auto& self, auto visit) {
    visit("axes", self.axes);
    visit("epsilon", self.epsilon);
  }
};

// Element i along an axis of the result is element start + i × stride of the operand.
struct Strided {
  Extents start;
  Dims strides;

  static void Fields(auto& self, auto visit) {
    visit("start", self.start);
    visit("strides", self.strides);
  }
};

struct Padding {
  Extents low, high;

  static void Fields(auto& self, auto visit) {
    visit("low", self.low);
    visit("high", self.high);
  }
};

// The result's axes are the batch axes, then the others of the left operand, then the right's.
struct DotAxes {
  Dims lhs_contract, rhs_contract;
  Dims lhs_batch, rhs_batch;

  static void Fields(auto& self, auto visit) {
    visit("lhs_batch", self.lhs_batch);
    visit("rhs_batch", self.rhs_batch);
    visit("lhs_contract", self.lhs_contract);
    visit("rhs_contract", self.rhs_contract);
  }
};

// One number for each spatial axis, none negative. Pooling has a size and no dilations, and a
// convolution takes the size from its kernel.
struct Window {
  Dims strides, dilations;
  Extents low, high;
  Dims size;

  int64_t dilation(size_t axis) const { return dilations.empty() ? 1 : dilations[axis]; }
  bool operator==(const Window&) const = default;

  static void Fields(auto& self, auto visit) {
    visit("window", self.size);
    visit("strides", self.strides);
    visit("dilations", self.dilations);
    visit("low", self.low);
    visit("high", self.high);
  }
};

// The indices of a gather or a scatter are for the table's axes from `axis` on, one for each. Their
// first `batch` axes run with the table's first.
struct Indexing {
  int64_t axis = 0, batch = 0;

  static void Fields(auto& self, auto visit) {
    visit("axis", self.axis);
    visit("batch", self.batch);
  }
};

struct Ordering {
  bool descending = false;

  static void Fields(auto& self, auto visit) { visit("descending", self.descending); }
};

// Of a running sum or product.
struct Running {
  int64_t axis = 0;
  bool backwards = false;

  static void Fields(auto& self, auto visit) {
    visit("axis", self.axis);
    visit("backwards", self.backwards);
  }
};

// A token that is not in the table, or is longer than `longest` bytes, gets the number `unknown`.
struct Tokenizing {
  int64_t rules = 0;  // A sum of text::Rule.
  bool tallies = false;
  int64_t unknown = 0, longest = 0;

  static void Fields(auto& self, auto visit) {
    visit("rules", self.rules);
    visit("tallies", self.tallies);
    visit("unknown", self.unknown);
    visit("longest", self.longest);
  }
};

// Query i stands at the key `position` + i. It sees no key after that one if `causal`, and none
// that is `window` or more away, unless that is zero.
struct Attending {
  double scale = 0;
  bool causal = false;
  int64_t window = 0;
  bool averages = false;  // Whether a query that sees no key gets the mean value, or zeros.
  double dropout = 0;

  static void Fields(auto& self, auto visit) {
    visit("scale", self.scale);
    visit("causal", self.causal);
    visit("window", self.window);
    visit("averages", self.averages);
    visit("dropout", self.dropout);
  }
};

struct Measure {
  Dim size;

  static void Fields(auto& self, auto visit) { visit("of", self.size); }
};

// Of a size that the program computes. The run fails if any of these is then negative.
struct Counting {
  Extents slacks;

  static void Fields(auto& self, auto visit) { visit("slacks", self.slacks); }
};

// What a failed check says. {} stands for the element.
struct Message {
  std::string text;

  static void Fields(auto& self, auto visit) { visit("message", self.text); }
};

// C++ that runs in the middle of a program. It may throw: the run then fails with the message.
using HostFunction = std::function<std::vector<Array>(std::span<const Array>)>;

struct Host {
  std::string name;
  std::shared_ptr<const HostFunction> function;  // It has no text form.

  static void Fields(auto& self, auto visit) { visit("name", self.name); }
};

struct Recurrence {
  int64_t carries = 0;
  Dim length;
  bool backwards = false;

  static void Fields(auto& self, auto visit) {
    visit("carries", self.carries);
    visit("length", self.length);
    visit("backwards", self.backwards);
  }
};

struct Repetition {
  int64_t carries = 0;
  int64_t most_trips = 0;  // Zero for no bound.

  static void Fields(auto& self, auto visit) {
    visit("carries", self.carries);
    visit("most_trips", self.most_trips);
  }
};

struct Parts {
  int64_t count = 0;

  static void Fields(auto& self, auto visit) { visit("parts", self.count); }
};

using Attributes = std::variant<NoAttributes, Literal, Along, Normalization, Strided, Padding,
                                DotAxes, Window, Indexing, Ordering, Running, Tokenizing, Attending,
                                Measure, Counting, Message, Host, Recurrence, Repetition, Parts>;

// For a variant of such structs, const or not.
void ForEachField(auto& variant, auto visit) {
  std::visit([&](auto& held) { held.Fields(held, visit); }, variant);
}

}  // namespace kerf::ir
