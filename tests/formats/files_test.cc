#include <cmath>
#include <numeric>
#include <random>

#include "formats/file.h"
#include "formats/keras/keras_file.h"
#include "formats/zip_archive.h"
#include "kerf/formats/array_file.h"
#include "tests/formats/matchers.h"

namespace kerf::formats {
namespace {

using ::testing::ElementsAre;

// Files that numpy, h5py and Keras wrote: see data/write.py.
std::string Fixture(const std::string& name) { return "tests/formats/data/" + name; }
std::string Content(const std::string& path) { return std::string(AsText(ReadFile(path))); }

std::string Scratch(const std::string& name, std::string_view content = "") {
  const std::string path = testing::TempDir() + name;
  ReplaceFile(path, content);
  return path;
}

std::vector<double> Count(double first = 0) {
  std::vector<double> values(24);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST(Numpy, ReadsEveryTypeByteOrderAndLayout) {
  const NamedArrays arrays = LoadNpz(Fixture("layouts.npz"));
  ASSERT_EQ(arrays.size(), 44);
  for (const auto& [name, array] : arrays) {
    EXPECT_EQ(array.shape(), (Shape{2, 3, 4})) << name;
    EXPECT_EQ(Values(array), Count()) << name;
  }
  EXPECT_EQ(arrays.at(">f2F").dtype(), DType::kFloat16);
  EXPECT_EQ(arrays.at("<u4C").dtype(), DType::kUInt32);
}

TEST(Numpy, ReadsAndWritesCornerCases) {
  const std::string copy = Scratch("corners.npz");
  SaveNpz(copy, LoadNpz(Fixture("corners.npz")));
  NamedArrays arrays = LoadNpz(copy);
  EXPECT_EQ(arrays["scalar"].shape(), Shape());
  EXPECT_EQ(arrays["scalar"].At(0), 2.5);
  EXPECT_EQ(arrays["empty"].shape(), (Shape{0, 3}));
  EXPECT_THAT(arrays["flags"].ToVector<bool>(), ElementsAre(true, false, true));
  EXPECT_THAT(Values(arrays["halves"]), ElementsAre(-2.5, 65504, 0x1p-24, INFINITY));
  SaveNpz(copy, {});
  EXPECT_TRUE(LoadNpz(copy).empty());
}

TEST(Numpy, WritesTheBytesThatNumpyWrites) {
  const std::string path = Scratch("matrix.npy");
  SaveNpy(path, Array({2, 3}, {1.0f, 2.0f, 3.0f, 4.0f, 5.0f, 6.0f}));
  EXPECT_EQ(Content(path), Content(Fixture("matrix.npy")));
}

TEST(Numpy, ReadsText) { EXPECT_EQ(LoadNpz(Fixture("text.npz")).at("words").StringAt(1), "b"); }

TEST(Numpy, SaysWhatAFileIsInstead) {
  EXPECT_THAT([] { LoadNpz(Fixture("matrix.npy")); }, Refuses("one array"));
  EXPECT_THAT([] { LoadNpz(Fixture("dense.keras")); }, Refuses("not an .npz"));
  EXPECT_THAT([] { LoadNpy("absent.npy"); }, Refuses("absent.npy", "No such file"));
  EXPECT_THAT([] { LoadNpy("tests"); }, Refuses("Is a directory"));
}

TEST(Idx, ReadsPlainAndGzippedFiles) {
  const Array shorts = LoadIdx(Fixture("shorts.idx.gz"));
  EXPECT_EQ(shorts.shape(), (Shape{2, 3, 4}));
  EXPECT_EQ(Values(shorts), Count(-12));
  const Array bytes = LoadIdx(Scratch("bytes.idx", {"\0\0\x08\1\0\0\0\2\x07\xff", 10}));
  EXPECT_THAT(bytes.values<uint8_t>(), ElementsAre(7, 255));
}

std::string Safetensors(const std::string& header, std::string_view data) {
  return Scratch("weights.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') +
                                            header + std::string(data));
}

TEST(Safetensors, KeepsTypesAndShapes) {
  const NamedArrays arrays = LoadSafetensors(Safetensors(
      R"({"a":{"dtype":"BF16","shape":[2,1],"data_offsets":[1,5]},"b":{"dtype":"I8","shape":[],"data_offsets":[0,1]}} )",
      "\xfe\xc0\x3f\x20\xc1"));
  EXPECT_EQ(arrays.at("a").dtype(), DType::kBFloat16);
  EXPECT_EQ(arrays.at("a").shape(), (Shape{2, 1}));
  EXPECT_THAT(Values(arrays.at("a")), ElementsAre(1.5, -10));
  EXPECT_THAT(Values(arrays.at("b")), ElementsAre(-2));
}

TEST(Safetensors, NamesWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})", "beyond the end"},
      {R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "does not fit"},
      {R"({"a":{"dtype":"U8","shape":[-1,-4],"data_offsets":[0,4]}})", "does not fit"},
      {R"({"a":{"dtype":"F8_E4M3","shape":[4],"data_offsets":[0,4]}})", "no type \"F8_E4M3\""},
      {R"({"a":{"dtype":"I32","shape":[],"data_offsets":[0,4]},"b":{"dtype":"I32","shape":[],"data_offsets":[0,4]}})",
       "\"b\" is unreadable"},
      {"[]", "not a safetensors file"},
  };
  for (const auto& [header, cause] : cases) {
    EXPECT_THAT([&] { LoadSafetensors(Safetensors(header, "abcd")); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  }
}

TEST(KerasFile, ReadsWhatKerasWrote) {
  const KerasFile file = ReadKerasFile(Fixture("dense.keras"));
  EXPECT_EQ(file.config.Get<std::string>("class_name"), "Sequential");
  EXPECT_EQ(file.metadata.Get<std::string>("keras_version"), "3.15.1");
  const WeightMap weights = file.weights.value_or(WeightMap());
  EXPECT_THAT(Values(weights.at("layers/dense/vars/0")), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(Values(weights.at("layers/dense/vars/1")), ElementsAre(-1, 1));
  EXPECT_EQ(weights.at("optimizer/vars/0").shape(), Shape());
  EXPECT_EQ(weights.layer_names.at("layers/dense"), "dense");
}

TEST(KerasFile, ConvertsStoredTypes) {
  const WeightMap weights = ReadWeightsFile(Fixture("types.weights.h5"));
  ASSERT_EQ(weights.size(), 4);
  for (const auto& [path, array] : weights) EXPECT_EQ(Values(array), Count()) << path;
}

TEST(KerasFile, ReadsOneModelFromEveryContainer) {
  const std::string folder = testing::TempDir() + "unzipped";
  ASSERT_EQ(mkdir(folder.c_str(), 0700), 0);
  const ZipReader archive(ReadFile(Fixture("dense.keras")));
  for (const std::string& name : archive.Names()) {
    Scratch("unzipped/" + name, AsText(archive.Read(name)));
  }
  const std::string json = folder + "/config.json";
  const std::pair<std::string, std::string> cases[] = {
      {folder, ""},
      {Fixture("pickled.keras"), ""},
      {Fixture("legacy.h5"), ""},
      {json, Fixture("legacy.h5")},
      {json, Fixture("sharded.weights.json")},
      {json, folder + "/model.weights.h5"},
  };
  for (const auto& [model, weights] : cases) {
    SCOPED_TRACE(model + " " + weights);
    const WeightMap read = ReadKerasFile(model, {.weights = weights}).weights.value_or(WeightMap());
    EXPECT_THAT(Values(read.at("layers/dense/vars/0")), ElementsAre(0, 1, 2, 3, 4, 5));
    EXPECT_THAT(Values(read.at("layers/dense/vars/1")), ElementsAre(-1, 1));
  }
}

TEST(KerasFile, WidensBrainFloats) {
  EXPECT_THAT(Values(ReadWeightsFile(Fixture("bfloat16.weights.h5")).at("layers/dense/vars/0")),
              ElementsAre(1.5, -0x1p100, 0.0078125));
}

TEST(KerasFile, PutsAnAdaptedVocabularyAmongTheOptions) {
  const Config layers = ReadKerasFile(Fixture("lookup.keras")).config["config"]["layers"];
  EXPECT_EQ(layers[1]["config"]["vocabulary"].ToJson(), Config(Shape{-1, 7, 30, 5}).ToJson());
}

TEST(KerasFile, OpensNoFileThatItIsPointedAt) {
  EXPECT_THAT([] { ReadWeightsFile(Fixture("external.weights.h5")); }, Refuses("outside the file"));
  EXPECT_TRUE(ReadWeightsFile(Fixture("linked.weights.h5")).empty());
  const std::string index =
      Scratch("far.json", R"({"weight_map": {"/vars": "../a_0.weights.h5"}})");
  EXPECT_THAT([&] { ReadWeightsFile(index); }, Refuses("same folder"));
}

TEST(Evict, LosesNothing) {
  const Array mapped = ReadFile(Fixture("dense.keras"));
  const Array copy = mapped.Clone();
  Evict(mapped.Rows(100, mapped.size()));
  Evict(copy);
  EXPECT_EQ(AsText(mapped), AsText(copy));
  EXPECT_TRUE(IsZip(AsText(copy)));
}

TEST(FileImage, HoldsWhatAFileWouldAfterTheSameWrites) {
  std::minstd_rand random;
  FileImage image;
  std::string expected;
  for (int step = 0; step < 2000; ++step) {
    const size_t offset = random() % 100;
    std::string bytes(1 + random() % 20, '\0');
    for (char& byte : bytes) byte = static_cast<char>('a' + random() % 26);
    if (step % 4 == 0) {
      image.Write(offset, bytes);
    } else if (step % 4 == 1) {
      image.Share(offset, AsBytes(bytes));
    } else {
      FileImage with_hole(bytes);
      bytes.resize(1 + random() % 30);
      with_hole.Resize(bytes.size());
      image.Share(offset, with_hole);
    }
    expected.resize(std::max(expected.size(), offset + bytes.size()));
    expected.replace(offset, bytes.size(), bytes);
    if (step % 7 == 0) {
      expected.resize(random() % 130);
      image.Resize(expected.size());
    }
    std::string whole, part(random() % 40, '?');
    image([&](std::string_view piece) { whole += piece; });
    ASSERT_EQ(whole, expected);
    const size_t start = random() % 130;
    image.Read(start, part);
    ASSERT_EQ(part, (expected + std::string(200, '\0')).substr(start, part.size()));
  }
}

TEST(KerasFile, ReadsBackWhatItWrote) {
  WeightMap weights = {{"a/vars/0", Array({2}, {1.5f, 2.5f})},
                       {"a/vars/1", Array({}, {int64_t{7}})},
                       {"c", Array::Zeros({0, 2})}};
  weights.layer_names = {{"a", "première"}, {"a/layers/b", "empty"}};
  const Config config = {{"class_name", "Sequential"}, {"config", Config::Object()}};
  const std::string archive = Scratch("copy.keras");
  const std::string bare = Scratch("copy.weights.h5");
  WriteKerasFile(archive, {.config = config, .weights = weights});
  WriteWeightsFile(bare, weights);
  EXPECT_EQ(ReadKerasFile(archive).config, config);
  for (const std::string& path : {archive, bare}) {
    const WeightMap read = ReadWeightsFile(path);
    EXPECT_EQ(read.layer_names, weights.layer_names);
    for (const auto& [name, array] : weights) {
      EXPECT_EQ(read.at(name).shape(), array.shape());
      EXPECT_EQ(read.at(name).dtype(), array.dtype());
      EXPECT_EQ(Values(read.at(name)), Values(array));
    }
  }
}

TEST(KerasFile, IsRecognisedByContent) {
  const std::string json = Scratch("json.keras", R"( {"class_name": "Model", "config": {}})");
  EXPECT_FALSE(ReadKerasFile(json).weights.has_value());
  EXPECT_TRUE(ReadKerasFile(Scratch("zip.h5", Content(Fixture("dense.keras")))).weights);

  Scratch("run.ckpt.index");
  const std::string zipped = Scratch("export.zip");
  ReplaceFile(zipped, EncodeZip({{"export/saved_model.pb", {}}}));
  const std::pair<std::string, const char*> refusals[] = {
      {Fixture("types.weights.h5"), "weights but no model"},
      {Fixture("corners.npz"), "no config.json"},
      {zipped, "SavedModel"},
      {Scratch("graph.keras", "\x08\x01\x12\x7f"), "SavedModel"},
      {Scratch("onnx.keras", "\x08\x08\x12\x07tf2onnx"), "ONNX"},
      {Scratch("index.keras", "...\x57\xfb\x80\x8b\x24\x75\x47\xdb"), "checkpoint"},
      {testing::TempDir() + "run.ckpt", "checkpoint"},
      {Scratch("empty.keras"), "empty"},
      {Scratch("other.json", "{}"), "not a Keras model"},
      {Scratch("pointer.keras", "version https://git-lfs"), "Git LFS"},
      {Scratch("lite.keras", "....TFL3"), "TensorFlow Lite"},
  };
  for (const auto& [path, phrase] : refusals) {
    EXPECT_THAT([&] { ReadKerasFile(path); }, Refuses(path, phrase));
  }
}

TEST(KerasFile, NoticesAFlippedBitInTheWeights) {
  std::string content = Content(Fixture("dense.keras"));
  content[content.find(AsText(Array({2}, {4.0f, 5.0f})))] ^= 1;
  EXPECT_THAT([&] { ReadKerasFile(Scratch("flipped.keras", content)); },
              Refuses("model.weights.h5", "damaged"));
}

TEST(Files, AreRefusedQuietlyWhereverTheyAreCut) {
  const std::pair<const char*, void (*)(const std::string&)> readers[] = {
      {"dense.keras", [](const std::string& path) { ReadKerasFile(path); }},
      {"pickled.keras", [](const std::string& path) { ReadKerasFile(path); }},
      {"legacy.h5", [](const std::string& path) { ReadKerasFile(path); }},
      {"types.weights.h5", [](const std::string& path) { ReadWeightsFile(path); }},
      {"corners.npz", [](const std::string& path) { LoadNpz(path); }},
      {"matrix.npy", [](const std::string& path) { LoadNpy(path); }},
      {"shorts.idx.gz", [](const std::string& path) { LoadIdx(path); }},
  };
  testing::internal::CaptureStderr();
  for (const auto& [name, read] : readers) {
    const std::string whole = Content(Fixture(name));
    for (size_t size = 0; size < whole.size(); size += 1 + whole.size() / 50) {
      const std::string path = Scratch(name, whole.substr(0, size));
      EXPECT_THAT([&] { read(path); }, Refuses(path)) << size << " bytes";
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace kerf::formats
