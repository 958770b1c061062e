#include "train/split/ledger.hpp"

#include <algorithm>

#include "base/base64.hpp"
#include "io/bytes.hpp"

namespace ferry::runs {
namespace {

/// Base64 of little-endian 64-bit numbers: the cutoff, `latest`, and then the entries.
constexpr const char* ledger_key = "ferry.samples";
constexpr size_t roles_in_a_byte = 4;

FileError corrupt(const std::string& path) {
  return FileError(path + " is corrupt: its list of samples cannot be read.");
}

}  // namespace

void Ledger::trim(size_t most) {
  if (entries.size() > most) {
    std::ranges::sort(entries);
    cutoff = std::min(cutoff, mark_of(entries[most]).inputs());
  }
  const auto is_unlisted = [&](uint64_t entry) { return mark_of(entry).inputs() >= cutoff; };
  if (std::erase_if(entries, is_unlisted) > 0) latest = 0;
}

Metadata Ledger::to_metadata() const {
  std::string bytes;
  append_number<uint64_t>(bytes, cutoff);
  append_number<uint64_t>(bytes, latest);
  for (const uint64_t entry : entries) append_number<uint64_t>(bytes, entry);
  return {{ledger_key, core::to_base64(bytes)}};
}

std::optional<Ledger> Ledger::from(const Metadata& metadata, const std::string& path) {
  if (!metadata.contains(ledger_key)) return {};
  const std::optional<std::string> bytes = core::from_base64(metadata.at(ledger_key));
  constexpr int64_t each = sizeof(uint64_t);
  if (!bytes || bytes->size() < 2 * each || bytes->size() % each != 0) throw corrupt(path);
  Ledger ledger = {{}, number_at<uint64_t>(*bytes, 0), number_at<uint64_t>(*bytes, each)};
  for (int64_t at = 2 * each; at < std::ssize(*bytes); at += each)
    ledger.entries.push_back(number_at<uint64_t>(*bytes, at));
  if (ledger.latest > ledger.entries.size()) throw corrupt(path);
  return ledger;
}

/// Base64 of their number as 64 bits, and then of two bits for each, the lowest first.
std::string roles_text(const std::vector<Role>& roles) {
  std::string bytes;
  append_number<uint64_t>(bytes, roles.size());
  for (size_t i = 0; i < roles.size(); ++i) {
    if (i % roles_in_a_byte == 0) bytes += '\0';
    bytes.back() |= static_cast<char>(static_cast<int>(roles[i]) << 2 * (i % roles_in_a_byte));
  }
  return core::to_base64(bytes);
}

std::vector<Role> parse_roles(const std::string& text, const std::string& path) {
  const std::optional<std::string> bytes = core::from_base64(text);
  if (!bytes || bytes->size() < sizeof(uint64_t)) throw corrupt(path);
  const auto count = number_at<uint64_t>(*bytes, 0);
  const std::string_view packed = std::string_view(*bytes).substr(sizeof count);
  if (count > roles_in_a_byte * packed.size()) throw corrupt(path);
  std::vector<Role> roles(count);
  for (size_t i = 0; i < count; ++i)
    roles[i] = static_cast<Role>(packed[i / roles_in_a_byte] >> 2 * (i % roles_in_a_byte) & 3);
  return roles;
}

}  // namespace ferry::runs
