// The pieces of a serialized Keras 3 model (layers, nodes and tensors), to be read and made as
// data.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kerf/base/config.h"

namespace kerf::formats {

// Keras names a submodule too, but an operation's class is enough to find it by.
inline constexpr char kOperationModule[] = "keras.ops";

// Whole sentences, for the user.
using Warnings = std::vector<std::string>;

// Lists of names are written as one string, with a space between two names.
std::vector<std::string_view> Words(std::string_view words);
bool IsOneOf(std::string_view word, std::string_view words);

// A key that is absent is passed over.
void RenameKey(Config& object, std::string_view from, std::string_view to);
void DropKeys(Config& object, std::string_view keys);

// The value, if it is a list, or else a list of it.
Config::List AsList(const Config& value);

std::string ClassOf(const Config& layer);
// The name by which a graph refers to the layer.
std::string NameOf(const Config& layer);
// Keras 3 allows none in a name, so each becomes an underscore.
std::string WithoutSlashes(std::string name);
// The layer's "config".
Config& OptionsOf(Config& layer);
bool IsFunctional(const Config& layer);

// Whether the file says that a class or a function is its author's own, whatever its name.
bool IsAuthors(const Config& serialized);

// Whether any object in `config`, at any depth, passes the test.
bool AnyObject(const Config& config, const std::function<bool(const Config&)>& test);
// Visits those inside an object first.
void ForEachObject(Config& config, const std::function<void(Config&)>& visit);

// Whether `value` is [layer, node, output], perhaps with more items.
bool IsReference(const Config& value);
Config TensorAt(const Config& reference);
Config FirstOutputOf(const std::string& layer, size_t node = 0);
bool IsTensor(const Config& value);
const Config& ReferenceOf(const Config& tensor);

// Visits each tensor in a node, or each reference in a model's inputs or outputs, in the order in
// which Keras flattens them: a map's by sorted key.
void ForEachTensor(Config& node, const std::function<void(Config&)>& visit);
void ForEachEnd(Config& ends, const std::function<void(Config&)>& visit);

// A layer, or an operation of keras.ops, that is called once.
Config CalledLayer(std::string_view class_name, const std::string& name, Config options,
                   Config::List args);
Config CalledOperation(std::string_view class_name, const std::string& name, Config options,
                       Config::List args);
// The options of a Rescaling that changes no value: it gives a new tensor, of floats, with the
// mask.
inline Config UnitScale() { return {{"scale", 1.0}, {"offset", 0.0}}; }
bool IsOperation(const Config& layer);

// One call of one of a Functional's layers: their positions.
using LayerCall = std::pair<size_t, size_t>;
// Those that the outputs depend on, each after its sources.
std::vector<LayerCall> UsedCalls(Config& model_options);

// The positions of a Functional's layers, in the order that Keras gives them on loading, which
// numbers their weights' groups. Those that no output depends on are left out.
std::vector<size_t> LoadedOrder(Config& model_options);

}  // namespace kerf::formats
