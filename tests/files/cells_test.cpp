#include <gtest/gtest.h>

#include "io/tables/csv_cells.hpp"

namespace ferry::testing {
namespace {

// `date -u -d 2024-01-31 +%s`
constexpr double january_31 = 1706659200, hour = 3600, day = 24 * hour;

TEST(Cells, DatesAreReadAsProgramsWriteThem) {
  const std::pair<const char*, double> cases[] = {
      {"2024-01-31", 0},
      {"2024/1/31", 0},
      {"2024.01.31", 0},
      {"31.01.2024", 0},
      {"01.02.24", day},
      {"31 Jan 2024", 0},
      {"31-JAN-24", 0},
      {"January 31, 2024", 0},
      {"Wed, 31 Jan 2024 01:00:00 GMT", hour},
      {"2024-02", day},
      {"Feb 2024", day},
      {"2024-03-01", 30 * day},
      {"2024-01-31T13:30:15.25Z", 13.5 * hour + 15.25},
      {"2024-01-31 05:30+05:30", 0},
      {"2024-01-31 00:00:00-0400", 4 * hour},
      {"2024-01-31 12:00 AM", 0},
      {"2024-01-31 1:00:00\u202fPM", 13 * hour},
      {"1969-12-31", -january_31 - day},
  };
  for (const auto& [text, seconds] : cases) {
    for (const bool day_first : {false, true})
      EXPECT_EQ(parse_date(text, day_first), january_31 + seconds) << text;
  }
  EXPECT_EQ(parse_date("1/2/2024", true), january_31 + day);
  EXPECT_EQ(parse_date("1/2/24", false), january_31 - 29 * day);
  EXPECT_EQ(parse_date("31/01/2024", false), std::nullopt);
}

TEST(Cells, OtherTextIsNoDate) {
  for (const char* text : {"", "2023-02-29", "2024-13-01", "2024-01-311", "2024-01/31", "1.2.10",
                           "24-01-02", "20240131", "2024-01-31 25:00", "2024-01-31 13:00 PM",
                           "2024-01-31 10:00 EST", "2024-01-31T", "January", "555-123-4567"}) {
    EXPECT_EQ(parse_date(text, true), std::nullopt) << text;
  }
}

TEST(Cells, AmountsKeepTheirSignAndUnit) {
  const std::tuple<const char*, double, const char*> cases[] = {{"$1,200.50", 1200.5, "$"},
                                                                {"-$5", -5, "$"},
                                                                {"$-5", -5, "$"},
                                                                {"($5)", -5, "$"},
                                                                {"5-", -5, ""},
                                                                {"12.5%", 12.5, "%"},
                                                                {"3 €", 3, "€"},
                                                                {"-2 °C", -2, "°C"}};
  for (const auto& [text, value, unit] : cases) {
    const Amount amount = parse_amount(text, '.').value_or(Amount{});
    EXPECT_EQ(amount.value, value) << text;
    EXPECT_EQ(amount.unit, unit) << text;
  }
  for (const char* text : {"", "$", "()", "--5", "3+", "<5", "18-25", "about 5"})
    EXPECT_FALSE(parse_amount(text, '.').has_value()) << text;
}

}  // namespace
}  // namespace ferry::testing
