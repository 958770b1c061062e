// Devices, the doctor's report and the settings.

#include "base/format.hpp"
#include "base/interruption.hpp"
#include "ferry/device.hpp"
#include "ferry/settings.hpp"
#include "status.hpp"

using namespace ferry;
using c::attempt;
using c::not_null;

namespace {

ferry_status give_report(const DoctorOptions& options, const char** text) {
  return attempt([&] {
    thread_local std::string latest;
    not_null(text, options.json ? "json" : "text");
    latest = doctor_report(options);
    *text = latest.c_str();
  });
}

}  // namespace

const char* ferry_version() { return FERRY_VERSION; }

ferry_status ferry_device_count(size_t* count) {
  return attempt([&] { *not_null(count, "count") = devices().size(); });
}

ferry_status ferry_device_name(size_t index, const char** name) {
  return attempt([&] {
    const std::vector<Device> all = devices();
    if (index >= all.size()) {
      throw DeviceError(
          fmt::format("There is no device {}: the last is {}.", index, all.size() - 1));
    }
    *not_null(name, "name") = all[index].name().c_str();
  });
}

ferry_status ferry_default_device(const char** name) {
  return attempt([&] { *not_null(name, "name") = default_device().name().c_str(); });
}

ferry_status ferry_doctor_report(const char** text) { return give_report({}, text); }

ferry_status ferry_doctor_report_json(const char** json) {
  return give_report({.json = true}, json);
}

ferry_status ferry_set_allow_tf32(int allow) {
  return attempt([&] { set_allow_tf32(allow != 0); });
}

ferry_status ferry_set_deterministic(int deterministic) {
  return attempt([&] { set_deterministic(deterministic != 0); });
}

ferry_status ferry_set_workspace_limit(int64_t bytes) {
  return attempt([&] { set_workspace_limit(bytes); });
}

ferry_status ferry_set_find_nan(int find) {
  return attempt([&] { set_find_nan(find != 0); });
}

ferry_status ferry_set_threads(int count) {
  return attempt([&] { set_threads(count); });
}

ferry_status ferry_set_cache_folder(const char* folder) {
  return attempt([&] { set_cache_folder(folder != nullptr ? folder : ""); });
}

ferry_status ferry_set_warning_handler(ferry_warning_handler handler, void* context) {
  return attempt([&] {
    if (handler == nullptr) return set_warning_handler({});
    set_warning_handler([=](const std::string& warning) { handler(warning.c_str(), context); });
  });
}

void ferry_set_interrupt_check(ferry_interrupt_check check, void* context) {
  core::set_interrupt_check(check, context);
}
