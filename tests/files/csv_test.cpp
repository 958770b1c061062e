#include "io/tables/csv_cells.hpp"
#include "io/tables/csv_table.hpp"
#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using Names = std::vector<std::string>;

std::string as_utf16(const std::string& ascii) {
  std::string wide = "\xff\xfe";
  for (const char c : ascii) wide += {c, '\0'};
  return wide;
}

Names cells_of(const TextColumn& column) {
  Names cells;
  for (int64_t row = 0; row < column.size(); ++row) cells.emplace_back(column[row]);
  return cells;
}

std::vector<double> numbers_of(const Table& table) {
  std::vector<double> numbers;
  for (int64_t row = 0; row < std::ssize(table.lines); ++row) {
    for (const TextColumn& column : table.columns)
      numbers.push_back(parse_number(column[row], table.decimal_or_point()).value());
  }
  return numbers;
}

TEST(Csv, IsTheSameHoweverASpreadsheetSavesIt) {
  const std::string files[] = {
      "a,kind,b\n1.5,cat,-2\n1234,dog,0.25\n",
      "\ufeffa,kind,b\r\n1.5,cat,-2\r\n1234,dog,0.25",
      "a,kind,b\r1.5,cat,-2\r1234,dog,0.25\r",
      "\"a\",\"kind\",\"b\"\n\"1.5\",\"cat\",\"-2\"\n\"1,234\",\"dog\",\".25\"\n",
      "sep=;\na;kind;b\n1,5;cat;-2\n1.234;dog;0,25\n",
      "a,kind,b\n\"1,5\",cat,-2\n1 234,dog,\"2,5E-01\"\n",
      as_utf16("a\tkind\tb\r\n1.5\tcat\t-2\r\n1234\tdog\t0.25\r\n"),
      "\na,kind,b,,\n,,,,\n1.5,cat,-2,,\n\n1234,dog,0.25\n,,\n",
      "The 5\" pets, by kind\nLabel:,kind,\n\na,kind,b\n1.5,cat,-2\n1234,dog,0.25\n",
      "a , KIND , b\n +1.5 , cat , \u22122 \n1234\u00a0,\"dog \",0.25\n",
      ",a,kind,b\n0,1.5,cat,-2\n1,1234,dog,0.25\n",
      "# a,kind,b\n1.5e+00,cat,-2.0e+00\n1.234e+03,dog,2.5e-01\n# The end\n",
      "# a kind b\n  1.5  cat -2\n1234   dog 0.25\n# The end\n",
      ",,Unnamed: 0.1,a,kind,b,Unnamed: 0\n0,0,5,1.5,cat,-2,7\n0,1,6,1234,dog,0.25,8\n",
      "\"a\" \"kind\" \"b\"\n\"1\" 1.5 \"cat\" -2\n\"2\" 1234 \"dog\" 0.25\n",
      "a\tkind\tb\n1\t1.5\tcat\t-2\n2\t1234\tdog\t0.25\n",
      "a,kind,b\n1.5,cat,-2\na,kind,b\n1234,dog,0.25\n",
      "a,kind,b\n1.5,cat,-2\n1234,dog,0.25\n,Total,-1.75\n",
      "Gr\366\337e\na;kind;b\n1,5;cat;-2\n1\240234;dog;0,25\n",
  };
  for (const std::string& file : files) {
    SCOPED_TRACE(file);
    const Table table = parse_table("t.csv", file, {.label = "kind"});
    EXPECT_TRUE(table.faults.empty());
    EXPECT_EQ(table.names(), Names({"a", "b"}));
    EXPECT_EQ(numbers_of(table), std::vector({1.5, -2.0, 1234.0, 0.25}));
    EXPECT_EQ(cells_of(table.label.value()), Names({"cat", "dog"}));
  }
  const Table quoted = parse_table("t.csv", "a,y\n1,\"b,\n\"\"c\"\"\"\n2,d\n", {.label = "y"});
  EXPECT_EQ(cells_of(quoted.label.value()), Names({"b,\n\"c\"", "d"}));
  EXPECT_EQ(quoted.lines, std::vector<int64_t>({2, 4}));
}

TEST(Csv, TakesNumPysSpacesUnderAHeaderWithCommas) {
  const Table table = parse_table("t.txt", "# a,b,y\n1.5e+00 2 0\n3 4 1\n", {.label = "y"});
  EXPECT_EQ(numbers_of(table), std::vector({1.5, 2.0, 3.0, 4.0}));
}

TEST(Csv, TakesNoRowForTheHeaderOverRowNames) {
  const Table table = parse_table("t.csv", "a,y\n1,5,n\n2,6,y\n3,7,n\n", {.label = "y"});
  EXPECT_EQ(numbers_of(table), std::vector({5.0, 6.0, 7.0}));
}

TEST(Csv, KeepsWhatIsWithinQuotes) {
  const Table table =
      parse_table("t.csv", "a,y\r1,  \"b \"\" c\"  \r\n2,\"d\r\n\re\"\n3,\"\"\"\"", {.label = "y"});
  EXPECT_EQ(cells_of(table.label.value()), Names({"b \" c", "d\r\n\re", "\""}));
  EXPECT_EQ(table.lines, std::vector<int64_t>({2, 3, 6}));
}

TEST(Csv, NamesTheLineAndTheCause) {
  const struct {
    std::string file;
    Names message;
    std::string label = "y";
  } cases[] = {
      {"1,3\n3\n", {"line 2", "expected 2 fields", "found 1"}, "2"},
      {"1,3\n3,4\n", {"line 1", "found numbers", "positions"}},
      {"a,y\n1,5,0\n", {"line 2", "expected 2 fields", "found 3"}},
      {"a,y\n1,\n", {"\"y\" holds no labels"}},
      {"a,y\n#N/A,0\n,1\n", {"\"a\"", "no values"}},
      {"Title\r\n\r\na,y\r\n1,0\r\n2,1\r\n1e999,0\r\n", {"line 6", "\"1e999\""}},
      {"a,y\n1,0\n2,1\ninf,0\n", {"line 4", "\"inf\""}},
      {"a,y\n1,0\n2,1\n12kg,0\n", {"line 4", "\"12kg\""}},
      {"a,y\n1.5 kg,0\n2 kg,1\n12 lb,0\n", {"line 4", "\"kg\"", "\"12 lb\""}},
      {"a,y\n15%,0\n20%,1\n0.12,0\n", {"line 4", "\"%\"", "\"0.12\""}},
      {"a,y\n2024-02-28,0\n2024-02-29,1\n2024-02-30,0\n", {"line 4", "a date"}},
      {"a,y\n01/02/2024,0\n01/03/2024,1\n", {"line 2", "line 3", "--dates"}},
      {"a,y\n13/02/2024,0\n02/13/2024,1\n", {"line 3", "day first"}},
      {"a;y\n1,5;0\n2.5;1\n", {"line 3", "\"2.5\"", "mark is ','"}},
      {"a;y\n1;0\n1.234;1\n", {"line 3", "\"1.234\"", "--decimal"}},
      {"a,y\n1,\"cat\n2,dog\n", {"line 2", "never closed"}},
      {"a,y\n1,\"b\nc\"d\n", {"line 2", "out of place"}},
      {"a,y\n1,\"b\" \"c\"\n", {"line 2", "out of place"}},
      {"a,y\n1,\"b\"\"", {"line 2", "never closed"}},
      {"\ufeffa,y\n1,a\n2,caf\xe9\n", {"line 3", "UTF-8"}},
      {"a,y\n1,a\n2,\x81\n", {"line 3", "Windows-1252"}},
      {"a,a,y\n1,2,3\n", {"line 1", "more than one", "\"a\""}},
      {"a,,y\n1,2,3\n", {"line 2", "column 2", "no name"}},
      {"a;b\n1;2\n", {"line 1", "\"y\"", "\"a\", \"b\""}},
      {"a,b\n1,2\n", {"--label", "\"a\", \"b\""}, ""},
      {"a,y\n", {"no rows"}},
      {"y\n1\n", {"no column is left"}},
      {"", {"empty"}},
      {"<!DOCTYPE html>", {"looks like HTML"}},
      {"a,y\n1,\"" + std::string(17 << 20, 'a'), {"line 2", "at most 16777216 bytes"}},
  };
  const Scratch scratch;
  for (const auto& row : cases) {
    Names message = row.message;
    message.emplace_back("t.csv");
    const std::string path = scratch.write("t.csv", row.file);
    EXPECT_TRUE(fails_with<FileError>([&] { open_data(path, {.test = path, .label = row.label}); },
                                      message))
        << row.file.substr(0, 80);
  }
  const Table doubtful =
      parse_table("t.csv", "a;b\n1.234;1\n", {.has_label = false, .columns = {"a"}});
  EXPECT_TRUE(fails_with<FileError>([&] { doubtful.faults.raise(); }, {"ungrouped"}));
  EXPECT_EQ(numbers_of(parse_table("t.csv", "a;y\n1.234;1\n", {.label = "y", .decimal = ','}))[0],
            1234);
}

TEST(Csv, IsStandardisedByItsTrainingRows) {
  const Scratch scratch;
  const std::string train =
      scratch.write("train.csv", "id,time,same,price\na,1700000001,7,1.5\nb,1700000003,7,5.5\n");
  const std::string test = scratch.write("test.csv", "Price;Same;Time\n\n7,5;8;1700000005\n");
  const OpenedData data = open_data(scratch.folder(), {.label = "price", .ignore = {"ID"}});
  const Preprocessing saved = parse_preprocessing(to_string(data.preprocessing));
  EXPECT_EQ(saved, data.preprocessing);
  EXPECT_EQ(saved.task(), TaskKind::regression);
  EXPECT_EQ(saved.outputs(), 1);
  EXPECT_TRUE(holds(get_obs(data.train, {0, 1}).x, {-1, 0, 1, 0}));
  EXPECT_TRUE(holds(get_obs(data.train, {0, 1}).y, {-1, 1}));
  EXPECT_TRUE(holds(original_targets(get_obs(data.test, {0}).y, saved), {7.5}));

  write_npy(scratch.path("row.npy"), Tensor({1700000002.0, 7.0}, {2}));
  const Dataset inputs = open_inputs({test, scratch.path("row.npy"), train}, saved);
  EXPECT_TRUE(holds(get_obs(inputs, {0, 1, 3}).x, {3, 1, 0, 0, 1, 0}));
  EXPECT_EQ(obs_name(inputs, 0), test + ":3");
  EXPECT_TRUE(fails_with<FileError>(
      [&] { open_inputs({scratch.write("less.csv", "time\n1\n")}, saved); }, {"\"same\""}));
  EXPECT_TRUE(fails_with<FileError>(
      [&] { open_inputs({scratch.write("gap.csv", "1,\n3,4\n")}, {.shape = {2}}); }, {"line 2"}));
  const std::string bare = scratch.write("bare.csv", "1,2\n3,4\n");
  EXPECT_TRUE(holds(get_obs(open_inputs({bare}, {.shape = {2}}), {0, 1}).x, {1, 2, 3, 4}));
}

TEST(Csv, LabelsSuggestTheTask) {
  const Scratch scratch;
  const auto classes = [&](const Names& labels, std::optional<TaskKind> task = {}) {
    std::string file = "a,y\n";
    for (const std::string& label : labels) file += "1," + label + "\n";
    return open_data(scratch.write("t.csv", file), {.label = "y", .task = task})
        .preprocessing.classes;
  };
  EXPECT_EQ(classes({"dog", "Cat", "7"}), Names({"7", "Cat", "dog"}));
  EXPECT_EQ(classes({"10", "2.0", "-1"}), Names({"-1", "2", "10"}));
  EXPECT_EQ(classes({"10", "2"}, TaskKind::regression), Names());
  EXPECT_EQ(classes({"10", "2.5"}), Names());
  Names prices;
  for (int i = 0; i < 30; ++i) prices.push_back(std::to_string(1000 * i));
  EXPECT_EQ(classes(prices), Names());
  EXPECT_TRUE(fails_with<FileError>([&] { classes({"1", "2", "two"}); }, {"line 4", "\"two\""}));
  EXPECT_EQ(classes({"1", "2", "n/a", "", "NA"}), Names({"1", "2"}));
  EXPECT_EQ(classes({"cat", "#N/A", "dog", "NA", "none"}), Names({"cat", "dog", "none"}));
  EXPECT_EQ(classes({"EU", "NA"}), Names({"EU", "NA"}));
  EXPECT_EQ(classes({"hit", "null"}, TaskKind::classification), Names({"hit", "null"}));
  EXPECT_EQ(classes({"$5", "$7"}), Names());
  EXPECT_EQ(classes({"1.5 kg", "2 kg"}), Names());
  EXPECT_EQ(classes({"2nd", "1st"}), Names({"1st", "2nd"}));
  EXPECT_EQ(classes({"1", "2", "3+"}, TaskKind::classification), Names({"1", "2", "3+"}));

  EXPECT_EQ(classes({"01234", "3", "3.0"}), Names({"3", "01234"}));
  const Names ids = {"9007199254740992", "9007199254740993"};
  EXPECT_EQ(classes({ids[0], ids[1], ids[0]}), ids);
  ::testing::internal::CaptureStderr();
  const Names sections = classes({"1.10", "1.1", "1.1", "1.2"}, TaskKind::classification);
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("different classes"), std::string::npos);
  EXPECT_EQ(sections, Names({"1.1", "1.10", "1.2"}));
}

}  // namespace
}  // namespace ferry::testing
