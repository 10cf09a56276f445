// CSV tables, images and TensorBoard's records.
#include <filesystem>

#include "formats/event_file.h"
#include "formats/file.h"
#include "kerf/formats/array_file.h"
#include "kerf/formats/csv.h"
#include "kerf/formats/image.h"
#include "tests/formats/matchers.h"

namespace kerf {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

std::string Scratch(const std::string& name, std::string_view content) {
  const std::string path = testing::TempDir() + name;
  formats::ReplaceFile(path, content);
  return path;
}

Table Read(std::string_view text, CsvOptions options = {}) {
  options.targets = {options.header ? "kind" : "2"};
  return LoadCsv(Scratch("table.csv", text), options);
}

std::string Utf16(std::string_view ascii) {
  std::string bytes = "\xff\xfe";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

TEST(Csv, ReadsOneTableHoweverItIsWritten) {
  const std::pair<std::string, CsvOptions> cases[] = {
      {"a,b,kind\n1.5,-2,dog\n0,1000,cat\n", {}},
      {"\xef\xbb\xbf"s + "a,b,kind\r\n1.5,-2,dog\r\n0,1000,cat", {}},
      {"a\tb\tKind\r1.5\t-2\tdog\rfalse\t1E3\tcat\r", {}},
      {Utf16("a,b,kind\n1.5,-2,dog\n0,1000,cat\n"), {}},
      {"sep=;\nPets, 2024;;\n\na;b;kind;\n1,5;\u22122;dog;\n;;;\n0;+1000;cat;\n", {.decimal = ','}},
      {"kind, \"a\" ,b\n\"dog\", 1.5 ,\"-2\"\ncat\u00a0,0,1000\n", {}},
      {"a|note|b|kind\n1.5|\"two\nlines, \"\"quoted\"\"\"|-2|dog\n0||1000|cat\n",
       {.ignored = {"note"}}},
      {",b,a,kind\n0,-2,1.5,dog\n1,1000,0,cat\n", {.features = {"a", "b"}}},
      {"a,b,kind\n1.5,-2,dog\n7,NA,dog\n7,7,\n0,1000,cat\n", {.empty_cells = EmptyCells::kDropRow}},
      {"a,b,kind\n1.5,,dog\n0,1000,cat\n", {.empty_cells = EmptyCells::kFill, .fill_value = -2}},
      {"1.5,-2,dog\n0,1000,cat\n", {.header = false}},
      {"a;b;kind\n1,5;-2;dog\n0;1.000,0;cat\n", {}},
      {"a;b;kind\n1,5;-2;dog\n0;1\u00a0000;cat\n", {}},
      {"a,b,kind\n1.5,-2,dog\n0,\"1,000\",cat\n", {}},
      {"a,b,kind\r\r\n\"1,5\",-2,dog\r\r\n0,1000,cat\r\r\n", {}},
      {",a,b,kind\n0,1.5,-2,dog\n1,0,1000,cat\n", {}},
      {"a;b;kind\n1.500;-2.0;dog\n0;1000;cat\n", {}},
  };
  for (const auto& [text, options] : cases) {
    SCOPED_TRACE(text);
    const Table table = Read(text, options);
    EXPECT_EQ(table.features.shape(), (Shape{2, 2}));
    EXPECT_THAT(Values(table.features), ElementsAre(1.5, -2, 0, 1000));
    EXPECT_THAT(Values(table.targets.at(0).values), ElementsAre(1, 0));
    EXPECT_THAT(table.targets[0].class_names, ElementsAre("cat", "dog"));
  }
}

TEST(Csv, KeepsToGivenClassesAndLeavesNumbersAlone) {
  const CsvOptions known = {.class_names = {{"kind", {"dog", "NA", "Dog"}}}};
  EXPECT_THAT(Values(Read("a,kind\n1,Dog\n1,NA\n", known).targets[0].values), ElementsAre(2, 1));
  EXPECT_THAT([&] { Read("a,kind\n1,DOG\n", known); }, Refuses("Line 2", "\"DOG\""));
  EXPECT_EQ(
      Read("a,kind\n1,DOG\n", {.class_names = {{"kind", {"cat", "dog"}}}}).targets[0].values.At(0),
      1);
  EXPECT_THAT([&] { Read("a,kind\n1,cow\n", known); }, Refuses("Line 2", "\"cow\"", "\"dog\""));
  const Table numbers = Read("a,kind\n\n1,7\n2,0.5\n");
  EXPECT_THAT(Values(numbers.targets[0].values), ElementsAre(7, 0.5));
  EXPECT_THAT(numbers.targets[0].class_names, ElementsAre());
  EXPECT_THAT(numbers.lines, ElementsAre(3, 4));
}

TEST(Csv, KeepsEveryDigit) {
  const Table table = Read("a,b,kind\n0.1,9007199254740993,16777217\n");
  EXPECT_EQ(table.features.At(0), 0.1);
  EXPECT_EQ(table.Features(1, 1, DType::kInt64).data<int64_t>()[0], 9007199254740993);
  EXPECT_EQ(table.targets[0].values.At(0), 16777217);
  EXPECT_THAT([&] { table.Features(1, 1, DType::kInt32); }, Refuses("Line 2", "\"b\"", "int32"));
}

TEST(Csv, FindsTheHeaderBelowATitleWithoutBeingToldAName) {
  const Table table = LoadCsv(Scratch("titled.csv", "Sizes,,\n\na,b,c\n1,2,3\n"));
  EXPECT_THAT(table.feature_names, ElementsAre("a", "b", "c"));
}

TEST(Csv, TakesNoQuadraticTimeInItsColumns) {
  constexpr int kColumns = 200'000;
  std::string names, cells;
  for (int i = 0; i < kColumns; ++i) names += 'c' + std::to_string(i) + ',', cells += "1,";
  EXPECT_EQ(Read(names + "kind\n" + cells + "x\n").features.shape(), (Shape{1, kColumns}));
}

TEST(Csv, NamesWhatCouldBeMisread) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "empty"},
      {"a,kind\n", "no complete rows"},
      {"a,b\n1,2\n", "no column \"kind\", only \"a\", \"b\""},
      {"1.5,2\n1,2\n", "Line 1 holds numbers"},
      {"a,a,kind\n1,2,x\n", "several columns called \"a\""},
      {"a,,kind\n0,1,x\n", "Column 2 has no name"},
      {"a,kind\n1,\"x\ny\"\n1,2,x\n", "Line 4 has 3 cells"},
      {"a,kind\n1,x\n2\n", "Line 3 has 1 cells"},
      {"a,kind\n1,\"x\n", "Line 2 opens a quote"},
      {"a,kind\n\"1\"2,x\n", "after a closing quote"},
      {"a,kind\n1,x\n,x\n", "Line 3 has \"\" in the column \"a\""},
      {"a,kind\n1,x\n1,n/a\n", "counts as empty"},
      {"a,kind\n12abc,x\n", "\"12abc\""},
      {"a,kind\n1e999,x\n", "not a finite number"},
      {"a,kind\ninf,x\n", "not a finite number"},
      {"a;kind\n1,5;x\n2.5;x\n", "Use one mark throughout"},
      {"a,kind\n\"1,234\",x\n", "may mark thousands"},
      {"a\tkind\n1.234\tx\n1,5\tx\n2.345\tx\n", "may mark thousands"},
      {"a,kind\n0.5,x\n\"12,34.5\",x\n", "not a finite number"},
      {"a;kind\n1.234;x\n", "may mark thousands"},
      {"a,kind\n1,2.5\n1,2.5.\n", "Line 3 has \"2.5.\""},
      {"a,kind\n1,5%\n1,7%\n", "without units"},
      {"a,kind\n1,cat\n1,Cat\n", "and line 3 has \"Cat\""},
      {"a,kind\n1,caf\u00e9\n1,cafe\u0301\n", "list the classes"},
      {"a,kind\n1,caf\xe9\n", "not UTF-8"},
      {"a,kind\n1,cat\n1,Total\n", "row of totals"},
      {",a,kind\n0,1,0\n1,2,1\nTOTAL,3,1\n", "Line 4 has \"TOTAL\""},
      {"PK\3\4", "workbook"},
  };
  for (const auto& [text, phrase] : cases) {
    EXPECT_THAT([&] { Read(text); }, Refuses("table.csv", phrase)) << text;
  }
}

// Pillow wrote these: see data/write.py.
std::string Fixture(const std::string& name) { return "tests/formats/data/" + name; }

TEST(Images, PngOfAnyKindBecomesTheColoursAskedFor) {
  for (const char* name : {"rgb.png", "palette.png"}) {
    const Array image = LoadImage(Fixture(name));
    EXPECT_EQ(image.shape(), (Shape{2, 3, 3}));
    for (int i = 0; i < image.size(); ++i) EXPECT_EQ(image.At(i), 10 * i) << name;
  }
  EXPECT_THAT(Values(LoadImage(Fixture("gray16.png"), {.color_mode = "grayscale"})),
              ElementsAre(0, 30, 60, 90, 120, 150));
  EXPECT_THAT(Values(LoadImage(Fixture("rgb.png"), {.color_mode = "grayscale"})),
              ElementsAre(8, 38, 68, 98, 128, 158));
  EXPECT_THAT(Values(LoadImage(Fixture("rgb.png"), {{1, 1}, "rgba"})),
              ElementsAre(75, 85, 95, 255));
}

// See data/write_images.py.
TEST(Images, HaveThePixelsThatTensorFlowDecodes) {
  const std::map<char, std::string> modes = {{'1', "grayscale"}, {'3', "rgb"}, {'4', "rgba"}};
  for (const auto& [key, want] : LoadNpz(Fixture("decoded.npz"))) {
    const Array got =
        LoadImage(Fixture(key.substr(0, key.find('/'))), {.color_mode = modes.at(key.back())});
    EXPECT_EQ(got.shape(), want.shape()) << key;
    EXPECT_EQ(Values(got), Values(want)) << key;
  }
}

TEST(Images, OfEveryKindThatKerasReadsAreListed) {
  const std::string folder = testing::TempDir() + "listed/";
  std::filesystem::create_directory(folder);
  for (const std::string name : {"a.BMP", "b.gif", "c.txt"}) Scratch("listed/" + name, "");
  EXPECT_THAT(ListImages(folder), ElementsAre(folder + "a.BMP", folder + "b.gif"));
}

TEST(Images, AreResizedBetweenPixelCentres) {
  EXPECT_THAT(Values(LoadImage(Fixture("gray16.png"), {{4, 2}, "grayscale"})),
              AreNear({7.5, 52.5, 30, 75, 75, 120, 97.5, 142.5}));
  for (const char* name : {"halves.jpg", "inks.jpg"}) {
    EXPECT_THAT(Values(LoadImage(Fixture(name), {.image_size = {1, 2}})),
                AreNear({200, 0, 0, 0, 0, 200}, 3))
        << name;
  }
}

TEST(Images, ThatAreCutShortAreRefused) {
  for (const char* name :
       {"rgb.png", "halves.jpg", "noise_stray_bytes.jpg", "noise.gif", "noise.bmp"}) {
    const Array whole = formats::ReadFile(Fixture(name));
    for (const int64_t size : {int64_t{1}, int64_t{20}, whole.size() - 25}) {
      EXPECT_THAT([&] { LoadImage(Scratch("cut", formats::AsText(whole.Rows(0, size)))); },
                  Refuses("cut\"", "image"));
    }
  }
}

// tests/training/against_keras.py has TensorBoard itself read whole logs.
TEST(EventFile, FramesRecordsAsTensorFlowDoes) {
  const std::string folder = testing::TempDir() + "events";
  formats::EventFile(folder).WriteScalar("loss", 1.5, 300);
  const Array file = formats::ReadFile(std::filesystem::directory_iterator(folder)->path());
  const std::string bytes(formats::AsText(file));
  // Every TensorFlow 1 log begins with these bytes: a length of 24, and its checksum.
  EXPECT_THAT(bytes, testing::StartsWith("\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22"s));
  EXPECT_THAT(bytes,
              testing::HasSubstr("\x10\xac\x02\x2a\x0d\x0a\x0b\x0a\x04loss\x15\0\0\xc0\x3f"s));
}

}  // namespace
}  // namespace kerf
