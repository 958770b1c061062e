// How a table's columns become a model's inputs and targets.

#include <fmt/format.h>

#include <cmath>

#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using Names = std::vector<std::string>;

class Columns : public ::testing::Test {
 protected:
  /// As both the training and the test set.
  OpenedData open(const std::string& text, DataOptions options = {}) const {
    options.test = scratch.write("t.csv", text);
    if (!options.earlier) options.label = "y";
    return open_data(options.test, options);
  }

  template <class Row>
  std::string table(const std::string& header, int rows, const Row& row) const {
    std::string text = header + "\n";
    for (int i = 0; i < rows; ++i) text += row(i) + "\n";
    return scratch.write("t.csv", text);
  }

  Tensor inputs(const std::string& text, const Preprocessing& preprocessing) const {
    const Preprocessing saved = parse_preprocessing(to_string(preprocessing));
    EXPECT_EQ(saved, preprocessing);
    return (*DataLoader(open_inputs({scratch.write("new.csv", text)}, saved), {.batch_size = 99})
                 .begin())
        .x;
  }

  Scratch scratch;
};

TEST_F(Columns, YearsOfTwoDigitsAreNearThoseOfTraining) {
  const std::string whole = "born,y\n1941-03-25,0\n1965-03-25,1\n1972-03-25,0\n2000-03-25,1\n";
  const std::string shortened = "born,y\n3/25/41,0\n3/25/65,1\n3/25/72,0\n3/25/00,1\n";
  const std::vector<double> expected = values_of(inputs(whole, open(whole).preprocessing));
  for (const std::string& trained : {whole, shortened}) {
    for (const std::string& given : {whole, shortened})
      EXPECT_TRUE(holds(inputs(given, open(trained).preprocessing), expected));
  }
  const Preprocessing sold = open("sold,y\n1/13/70,0\n3/25/24,1\n").preprocessing;
  EXPECT_TRUE(
      holds(inputs("sold\n3/25/24\n", sold), values_of(inputs("sold\n2024-03-25\n", sold))));
  const Preprocessing due = open("due,y\n3/25/30,0\n3/25/60,1\n").preprocessing;
  EXPECT_TRUE(holds(inputs("due\n3/25/75\n", due), values_of(inputs("due\n2075-03-25\n", due))));
}

TEST_F(Columns, AFileFromAnotherLocaleDoesNotGetTheTrainingFilesMark) {
  const Preprocessing english = open("a,y\n4000.5,0.5\n5000.5,1.5\n").preprocessing;
  const Preprocessing german = open("a;y\n4000,5;0,5\n5000,5;1,5\n").preprocessing;
  const auto of = [&](const char* number) {
    return values_of(inputs(fmt::format("a,y\n{},1\n", number), english));
  };
  EXPECT_TRUE(holds(inputs("a;y\n4.844;216,23\n", english), of("4844")));
  EXPECT_TRUE(holds(inputs("a,y\n\"4,844\",216.23\n", german), of("4844")));
  EXPECT_TRUE(fails_with([&] { inputs("a;y\n4.844;1\n", english); }, {"4.844"}));
  EXPECT_TRUE(fails_with([&] { inputs("a,y\n\"4,844\",1\n", german); }, {"4,844"}));
  EXPECT_TRUE(fails_with([&] { inputs("a;version\n4.844;1.2\n", german); }, {"4.844"}));
  EXPECT_TRUE(fails_with([&] { inputs("a\ttags\n4.844\t1,5\n", english); }, {"4.844"}));
  const Preprocessing odd = open("a;y\n4000.5;0.5\n5000.5;1.5\n").preprocessing;
  EXPECT_TRUE(holds(inputs("a;y\n4.844;1\n", odd), of("4.8440")));
}

TEST_F(Columns, CategoriesAreOneHotAndUnseenOnesAllZero) {
  const Preprocessing found =
      open("colour,y\nred,0\ncaf\u00e9,1\ncafe\u0301,0\nNA,1\n").preprocessing;
  EXPECT_EQ(found.encodings.at(0).categories, Names({"caf\u00e9", "red"}));
  EXPECT_TRUE(holds(inputs("colour,z\ncafe\u0301,1\nRED,1\nblue,1\n,1\n", found),
                    {1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1}));
  EXPECT_EQ(open("a,y\nNA,0\nEU,1\n,0\n").preprocessing.encodings.at(0).categories,
            Names({"EU", "NA"}));
  EXPECT_EQ(open("a,y\n0,0\n1,1\n3+,0\n2,1\n3+,0\n").preprocessing.encodings.at(0).categories,
            Names({"0", "1", "2", "3+"}));
}

TEST_F(Columns, ARareSpellingIsItsCommonWord) {
  const std::string path = table("town,gene,y", 20, [](int i) -> std::string {
    return i == 0 ? "bath.,aa,0" : i < 10 ? "Bath,AA,1" : "York,AA,0";
  });
  const OpenedData data = open_data(path, {.test = path, .label = "y"});
  EXPECT_TRUE(holds(get_obs(data.train, {0, 1}).x, {1, 0, 0, 1, 1, 0, 1, 0}));
}

TEST_F(Columns, GapsGetTheTrainingMeanAndAMark) {
  const OpenedData data = open("a,b,y\n10,1,0\n,3,1\n30,1,0\nNA,3,1\n");
  EXPECT_EQ(data.preprocessing.mean, std::vector<double>({20, 0, 2}));
  EXPECT_TRUE(holds(inputs("a,b\n0,NaN\n#DIV/0!,0\n20,-\n", data.preprocessing),
                    {-2, 0, 0, 0, 1, -2, 0, 0, 0}));
}

TEST_F(Columns, BooleansAndAmountsAreNumbers) {
  const Preprocessing found = open("a,b,y\nTrue,$10,0\nFALSE,($10),1\n").preprocessing;
  EXPECT_TRUE(holds(inputs("a,b\nyes,$20\n0,5\n", found), {1, 2, -1, 0.5}));
  EXPECT_TRUE(
      fails_with<FileError>([&] { inputs("a,b\nyes,\u20ac5\n", found); }, {"line 2", "\"$\""}));
}

TEST_F(Columns, DatesGiveATrendAndTheirPlaceInTheYearAndTheWeek) {
  const Preprocessing found = open("a,y\n01/01/1970,0\n15/01/1970,1\n").preprocessing;
  const double year = 2 * M_PI * 31 / 365.2425, week = 2 * M_PI * 3 / 7;
  for (const std::string date : {"01/02/1970", "1970-02-01"}) {
    EXPECT_TRUE(holds(inputs("a\n" + date + "\n", found),
                      {24.0 / 7, std::sin(year), std::cos(year), std::sin(week), std::cos(week)},
                      1e-6));
  }
  // A neighbour never turns the first of February into the second of January.
  EXPECT_TRUE(fails_with<FileError>([&] { inputs("a\n01/02/1970\n12/25/1970\n", found); },
                                    {"line 3", "day first"}));
  const std::string doubtful = "a,y\n01/02/1970,0\n01/04/1970,1\n";
  EXPECT_EQ(open(doubtful, {.day_first = false}).preprocessing.mean[0], 2 * 86400);
  EXPECT_EQ(open("a,y\n1970-01-01 06:00,0\n,1\n").preprocessing.shape, Shape({8}));
}

TEST_F(Columns, IdsAndFreeTextAreLeftOut) {
  const std::string path = table("PassengerId,sample,note,year,size,blank,y", 100, [](int i) {
    return fmt::format("{},{},note {},{},{},,{}", 7 * i, i + 1, i, 1900 + i, i % 7, i / 50);
  });
  const std::string test = scratch.write("test.csv", "size,year,y\n1,1950,0\n");
  const Preprocessing found = open_data(path, {.test = test, .label = "y"}).preprocessing;
  EXPECT_EQ(found.columns, Names({"year", "size"}));
  EXPECT_EQ(found.left_out.size(), 4);
  EXPECT_EQ(open_data(path, {.label = "y", .keep = {"Sample"}}).preprocessing.columns,
            Names({"sample", "year", "size"}));
  EXPECT_TRUE(fails_with<FileError>(
      [&] { open_data(path, {.test = test, .label = "y", .keep = {"sample"}}); },
      {"test.csv", "\"sample\""}));
  for (const char* label : {"PassengerId", "sample", "note"}) {
    EXPECT_TRUE(fails_with<FileError>([&] { open_data(path, {.label = label}); }, {"like ids"}));
    EXPECT_TRUE(fails_with<FileError>(
        [&] { open_data(path, {.label = label, .task = TaskKind::classification}); },
        {"like ids"}));
  }
}

TEST_F(Columns, NumbersThatOnlyRiseAreIdsIfTheRowsAreSortedByClass) {
  for (const bool is_sorted : {true, false}) {
    const std::string path = table("specimen,subject_id,shop_id,size,y", 600, [&](int i) {
      return fmt::format("{},{},{},{},{}", 10 * i + i % 3, i / 2, i % 25, i % 7,
                         is_sorted ? i / 200 : i % 3);
    });
    EXPECT_EQ(open_data(path, {.label = "y"}).preprocessing.columns,
              is_sorted ? Names({"shop_id", "size"}) : Names({"specimen", "shop_id", "size"}));
  }
}

TEST_F(Columns, ATestSetsLabelsMayBeInAnotherLetterCase) {
  const std::string path = scratch.write("t.csv", "a,y\n1,True\n2,False\n");
  const OpenedData data =
      open_data(path, {.test = scratch.write("u.csv", "a,y\n1,TRUE\n2,FALSE\n"), .label = "y"});
  EXPECT_EQ(data.preprocessing.classes, Names({"False", "True"}));
  EXPECT_TRUE(holds(get_obs(data.test, {0, 1}).y, {1, 0}));
}

TEST_F(Columns, ManyWholeNumbersAreClassesOnlyIfTheyLookLikeThem) {
  const auto classes = [&](const std::string& name, const std::function<int(int)>& label) {
    const std::string path =
        table("a," + name, 3000, [&](int i) { return fmt::format("{},{}", i % 7, label(i)); });
    return open_data(path, {.label = name}).preprocessing.classes.size();
  };
  EXPECT_EQ(classes("y", [](int i) { return i % 100; }), 100);
  EXPECT_EQ(classes("age", [](int i) { return i % 90; }), 0);
  EXPECT_TRUE(
      fails_with<FileError>([&] { classes("y", [](int i) { return 18 + i % 90; }); }, {"--task"}));
  EXPECT_TRUE(fails_with<FileError>([&] { classes("y", [](int i) { return i % 47 + i % 43; }); },
                                    {"--task"}));
  EXPECT_EQ(classes("class", [](int i) { return i % 47 + i % 43; }), 89);

  const std::string arrays = scratch.path("d.npz");
  std::vector<int64_t> ages(3000);
  for (size_t i = 0; i < ages.size(); ++i) ages[i] = 18 + i % 90;
  for (const Tensor& y : {Tensor(ages, {3000}), arange(3000)}) {
    write_npz(arrays, {{"x", zeros({3000})}, {"y", y}});
    EXPECT_TRUE(fails_with<FileError>([&] { open_data(arrays); }, {"--task"}));
  }
}

TEST_F(Columns, HeldOutRowsDecideNothing) {
  const auto row = [](int i) { return fmt::format("{},{},{}", i % 7, i % 3 ? "a" : "b", i % 2); };
  const OpenedData before = open_data(table("n,c,y", 40, row), {.label = "y"});
  const std::string held = obs_name(before.test, 0);
  const int changed = std::stoi(held.substr(held.rfind(':') + 1)) - 2;
  const std::string path = table(
      "n,c,y", 40, [&](int i) { return i == changed ? fmt::format(",new,{}", i % 2) : row(i); });
  const OpenedData after = open_data(path, {.label = "y"});
  EXPECT_EQ(after.preprocessing, before.preprocessing);
  EXPECT_TRUE(holds(get_obs(after.test, 0).x, {0, 0, 0}));
}

TEST_F(Columns, AnEarlierPreprocessingIsReusedInAnyOrder) {
  const Preprocessing earlier = open("a,c,y\n1,u,0.5\n3,v,2.5\n").preprocessing;
  const OpenedData data = open("Y,new,C,A\n3,9,v,4\n4,9,w,0\n", {.earlier = earlier});
  EXPECT_TRUE(holds(get_obs(data.train, {0, 1}).x, {2, 0, 1, -2, 0, 0}));
  EXPECT_TRUE(holds(get_obs(data.train, {0, 1}).y, {1.5, 2.5}));
  EXPECT_TRUE(data.preprocessing.left_out.contains("new"));
  EXPECT_TRUE(
      fails_with([&] { open("", {.keep = {"new"}, .earlier = earlier}); }, {"cannot be kept"}));
  EXPECT_TRUE(
      fails_with([&] { open("", {.ignore = {"A"}, .earlier = earlier}); }, {"cannot be ignored"}));
  EXPECT_TRUE(
      fails_with<FileError>([&] { open("b,y\n1,2\n", {.earlier = earlier}); }, {"\"a\"", "\"c\""}));
}

TEST_F(Columns, NamesAndClassesAreComparedInOneUnicodeForm) {
  const OpenedData data = open("\u00c9t\u00e9,y\n1,Resuri\u00e9\n3,Resurie\u0301\n1,f\n3,f\n");
  EXPECT_EQ(data.train.classes(), Names({"Resuri\u00e9", "f"}));
  EXPECT_TRUE(holds(get_obs(data.train, {0, 1, 2}).y, {0, 0, 1}));
  EXPECT_TRUE(holds(inputs("e\u0301te\u0301\n4\n", data.preprocessing), {2}));
  EXPECT_TRUE(holds(inputs("\xe9t\xe9\n4\n", data.preprocessing), {2}));

  Preprocessing earlier = open("a,y\n1,e\u0301\n2,f\n").preprocessing;
  earlier.classes = {"e\u0301", "f"};
  EXPECT_TRUE(
      holds(get_obs(open("a,y\n1,\u00e9\n2,f\n", {.earlier = earlier}).train, {0, 1}).y, {0, 1}));
}

TEST_F(Columns, AllFaultsAreToldAtOnce) {
  const std::string path = table("a,b,y", 200, [](int i) -> std::string {
    if (i == 3) return "1.5,2";
    if (i == 5) return "1.5,\"2\"x,0";
    return fmt::format("{},{},{}", i == 7 ? "oops" : fmt::format("{}.5", i),
                       i >= 150 && i < 180 ? "inf" : fmt::format("{}.5", i), i == 9 ? "one" : "1");
  });
  EXPECT_TRUE(fails_with<FileError>(
      [&] { open_data(path, {.label = "y"}); },
      {"34 faults", "line 5: expected 3 fields", "line 7: a quote",
       "line 9: expected a number in column \"a\"", "line 11: expected a number in column \"y\"",
       "line 152:", "lines 172-181: 10 more in column \"b\""}));
}

TEST_F(Columns, MayBeGzippedOrHaveNoHeader) {
  scratch.write("sets/notes.txt", "");
  scratch.write_gzipped("sets/train.csv.gz", "5,0,1\n7,1,3\n");
  scratch.write_gzipped("sets/test.tsv.gz", "8\t1\t0\n");
  const OpenedData data = open_data(scratch.path("sets"), {.label = "2"});
  EXPECT_EQ(num_obs(data.train), 2);
  EXPECT_TRUE(holds(get_obs(data.test, 0).x, {2, -2}));
  EXPECT_TRUE(holds(inputs("8,0\n", data.preprocessing), {2, -2}));
}

TEST_F(Columns, RowsInMemoryHaveANumberForEachColumn) {
  const Preprocessing found =
      open("n,c,d,y\n1,u,2024-01-31,0\n3,v,2024-02-02,1\n,,2024-02-04,0\n").preprocessing;
  const Tensor rows({4.0, 1.0, 1706659200.0, double{NAN}, -1.0, double{NAN}}, {2, 3});
  const Tensor expected = inputs("n,c,d\n4,v,2024-01-31\n,w,\n", found);
  write_npy(scratch.path("rows.npy"), rows);
  EXPECT_TRUE(holds(get_obs(open_inputs({scratch.path("rows.npy")}, found), {0, 1}).x,
                    values_of(expected)));

  const Chain model = {Dense(found.shape[0], 2)};
  const Predictor predictor(model, found);
  EXPECT_TRUE(holds(predictor.outputs(rows), values_of(softmax(model(expected))), 1e-6));
  EXPECT_TRUE(fails_with([&] { predictor.outputs(full({1, 3}, 2.0)); }, {"\"c\"", "below 2"}));
}

// Version 1 is in the runs that the command's tests resume.
TEST(Preprocessing, OfVersion2Opens) {
  const std::string text =
      read_safetensors_metadata(beside_program("fixtures/preprocessing_v2.safetensors"))
          .at("ferry.preprocessing");
  const Preprocessing saved = parse_preprocessing(text);
  const std::vector<ColumnEncoding> expected = {
      {.marks_missing = true, .unit = "kg"},
      {.kind = ColumnKind::boolean},
      {.kind = ColumnKind::category, .categories = {"blue", "red"}},
      {.kind = ColumnKind::date, .has_time = true, .day_first = true}};
  EXPECT_EQ(saved.encodings, expected);
  EXPECT_EQ(saved.left_out.at("id"), "it holds ids");
  EXPECT_TRUE(
      fails_with<FileError>([] { parse_preprocessing(R"({"version": 3})"); }, {"later release"}));
}

}  // namespace
}  // namespace ferry::testing
