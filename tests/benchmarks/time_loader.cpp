// ferry's side of scripts/time_loader.py: one epoch over a folder of pictures.
//
//   time_loader FOLDER THREADS train|test

#include <chrono>
#include <ctime>
#include <ferry/ferry.hpp>
#include <fstream>
#include <iostream>

using namespace ferry;

namespace {

/// getrusage would also count the process that started this one.
double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024 / 1e6;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) throw Error("usage: time_loader FOLDER THREADS train|test");
  const OpenedData data = open_data(arguments[1], {.test = arguments[1],
                                                   .size = {224, 224},
                                                   .crop = 0.875,
                                                   .mean = {0.485, 0.456, 0.406},
                                                   .deviation = {0.229, 0.224, 0.225},
                                                   .augment = {.min_area = 0.08, .flip = true}});
  const DataLoader loader(std::string(arguments[3]) == "train" ? data.train : data.test,
                          {.batch_size = 64, .shuffle = true, .threads = std::stoi(arguments[2])});
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t processor_start = std::clock();
  for (const Batch& batch : loader) (void)batch;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const double processor = static_cast<double>(std::clock() - processor_start) / CLOCKS_PER_SEC;
  std::cout << elapsed.count() << ' ' << processor << ' ' << peak_megabytes() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
