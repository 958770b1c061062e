#pragma once

#include "io/tables/csv_header.hpp"
#include "io/tables/csv_table.hpp"

namespace ferry {

/// Sets the table's decimal mark, and adds a fault if nothing tells which it is. `inputs` are the
/// places in the header of the table's columns.
void settle_decimal(Table& table, const CsvHeader& header, const std::vector<size_t>& inputs,
                    const TableRequest& request);

}  // namespace ferry
