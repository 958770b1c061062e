#include "train/lora/lora_run.hpp"

#include <filesystem>

#include "base/format.hpp"
#include "base/json.hpp"
#include "data/inputs/fingerprints.hpp"
#include "ferry/checkpoint.hpp"
#include "ferry/compile.hpp"
#include "ferry/lora.hpp"
#include "language/transformer.hpp"
#include "language/weights_digest.hpp"
#include "platform/files.hpp"
#include "train/settings.hpp"

namespace ferry::runs {
namespace {

using core::Json;
using language::Passage;

std::vector<const Passage*> passages_of(const std::vector<language::Example>& examples) {
  std::vector<const Passage*> passages;
  for (const language::Example& example : examples) {
    for (const Passage& passage : example) passages.push_back(&passage);
  }
  return passages;
}

template <class T>
std::span<const T> share_of(const std::vector<T>& all, const Ranks& ranks) {
  const auto edge = [&](size_t rank) { return all.size() * rank / ranks.count(); };
  return {all.begin() + edge(ranks.rank()), all.begin() + edge(ranks.rank() + 1)};
}

const language::Origin& origin_of(const LanguageModel& model) {
  return *language::LanguageParts::of(model).origin;
}

AdapterBase base_of(const LanguageModel& model, const std::string& name) {
  const language::Origin& origin = origin_of(model);
  // A snapshot in the hub's cache is named after its commit, which stays when the branch moves on.
  return {lasting_name(name),
          core::is_folder(name) ? "" : std::filesystem::path(origin.folder).filename().string(),
          language::weights_digest(origin.weights)};
}

std::string csv_of(const std::vector<RunEpoch>& epochs) {
  std::string text = "epoch,loss,test_loss,seconds\n";
  for (size_t i = 0; i < epochs.size(); ++i) {
    const RunScore& test = epochs[i].test;
    text += fmt::format("{},{},{},{:.3f}\n", i + 1, epochs[i].loss,
                        test.samples > 0 ? fmt::to_string(test.loss) : "", epochs[i].seconds);
  }
  return text;
}

}  // namespace

LoraRun::LoraRun(const LanguageModel& model, const TextSplit& data, const TrainRunOptions& options,
                 const Crew& crew, const RunFolder* folder)
    : model_(model),
      base_(base_of(model, options.model)),
      base_digest_(
          fmt::format("{} {:x}", base_.digest, hash_bytes(origin_of(model).config.json().dump()))),
      data_(data),
      crew_(crew),
      folder_(folder),
      summary_{.options = options,
               .device = model.device(),
               .transport = crew.ranks().transport(model.device()),
               .train_samples = std::ssize(data.train),
               .test_samples = std::ssize(data.test)},
      passages_(passages_of(data.train)),
      order_(Dataset(arange(std::ssize(passages_))),
             {.batch_size = options.batch, .shuffle = true, .seed = options.seed}),
      trained_(lora_parameters(model)),
      optimiser_(
          crew.ranks().distribute(optimiser_for(trained_, options, order_.size()), trained_)),
      scorer_(model),
      loss_sum_(zeros({}).to(model.device())) {
  crew.require_same(base_digest_, "their --model");
  const Ranks& ranks = crew.ranks();
  step_ = compile_pure([model, trained = trained_, optimiser = optimiser_, total = loss_sum_,
                        &ranks](const Tensor& x, const Tensor& y, const Tensor& tokens) {
    // The optimiser takes the mean of the ranks' gradients.
    const Tensor each = tokens / ranks.count();
    const auto [loss, gradients] = with_gradient(
        [&] { return language::summed_loss(model, x, y) / each; }, trained, optimiser);
    update(optimiser, trained, gradients);
    total.set(total + ranks.allreduce(loss * each));
  });
}

RunSummary LoraRun::train() {
  crew_.tell(&RunCallbacks::on_start, summary_);
  // Once a rank is lost the others cannot finish their step, and so cannot save.
  if (crew_.ranks().count() > 1) save();
  watch_ = {};
  bool is_saved = false;
  while (std::ssize(summary_.epochs) < summary_.options.epochs) {
    is_saved = learn();
    if (!is_saved) break;
    const double mean = loss();
    summary_.test = test();
    summary_.epochs.push_back(
        {.loss = mean, .test = summary_.test, .seconds = seconds_before_ + watch_.seconds()});
    loss_sum_.set(zeros_like(loss_sum_));
    passages_seen_ = tokens_seen_ = 0;
    seconds_before_ = 0;
    watch_ = {};
    save();
    crew_.tell(&RunCallbacks::on_epoch, summary_);
  }
  if (!is_saved) save();
  if (tokens_seen_ > 0) summary_.test = {};
  summary_.finished = std::ssize(summary_.epochs) >= summary_.options.epochs;
  return summary_;
}

bool LoraRun::learn() {
  const int64_t epoch = std::ssize(summary_.epochs);
  // A run that was stopped after an epoch's last batch has only to test it.
  if (order_.position().epoch > epoch) return true;
  if (crew_.should_stop()) return false;
  RunProgress progress = {
      .epoch = epoch + 1, .samples = std::ssize(passages_), .loss = [&] { return loss(); }};
  for (const Batch& batch : order_) {
    step(batch.x.to_vector<int64_t>());
    if (crew_.should_stop()) return false;
    progress.samples_done = passages_seen_;
    crew_.tell(&RunCallbacks::on_batch, progress);
  }
  return true;
}

void LoraRun::step(const std::vector<int64_t>& batch) {
  std::vector<const Passage*> passages;
  int64_t tokens = 0;
  for (const int64_t index : batch) {
    passages.push_back(passages_[index]);
    tokens += std::ssize(passages.back()->targets);
  }
  const auto [x, y] = language::batch_of(share_of(passages, crew_.ranks()), model_);
  step_(x, y, full({}, std::max<double>(tokens, 1)).to(model_.device()));
  passages_seen_ += std::ssize(batch);
  tokens_seen_ += tokens;
}

double LoraRun::loss() const {
  const auto total = loss_sum_.value().item<double>();
  if (!std::isfinite(total)) throw diverged("The loss is");
  if (optimiser_.skipped_updates() > 0) throw diverged("A gradient or an update is");
  return tokens_seen_ > 0 ? total / tokens_seen_ : 0;
}

RunScore LoraRun::test() const {
  if (data_.test.empty()) return {};
  int64_t tokens = 0;
  for (const language::Example& example : data_.test) tokens += language::count_targets(example);
  const Tensor own = full({}, scorer_(share_of(data_.test, crew_.ranks())), DType::f64);
  return {.samples = summary_.test_samples,
          .loss = crew_.ranks().allreduce(own).item<double>() / tokens};
}

// The checkpoint is written first, since the other files can be made again from it.
void LoraRun::save() {
  loss();
  if (folder_ == nullptr) return;
  Json epochs = Json::array();
  for (const RunEpoch& one : summary_.epochs)
    epochs.push_back({one.loss, one.test.samples > 0 ? one.test.loss : 0, one.seconds});
  const Json progress = {{"epochs", epochs},
                         {"passages", passages_seen_},
                         {"tokens", tokens_seen_},
                         {"loss_sum", loss_sum_.value().item<double>()},
                         {"seconds", seconds_before_ + watch_.seconds()}};
  save_checkpoint(trained_, optimiser_, order_, folder_->path(RunFolder::checkpoint),
                  {{"settings", settings_text(summary_.options)},
                   {"base", base_digest_},
                   {"hub_name", base_.revision.empty() ? "" : base_.name},
                   {"hub_revision", base_.revision},
                   {"digest", data_.digest},
                   {"progress", core::to_text(progress)}});
  folder_->take_over({RunFolder::model, RunFolder::report});
  write_adapter(detail::Fields(model_), folder_->folder(), base_);
  folder_->write(RunFolder::metrics, csv_of(summary_.epochs));
  summary_.saved = folder_->path(adapter_weights);
}

void LoraRun::resume(const std::string& checkpoint) {
  Metadata notes = read_checkpoint_notes(checkpoint);
  if (notes["base"] != base_digest_) {
    throw Error(
        fmt::format("{} is from a run on a model with other weights or another config than {}. "
                    "Resume it with a copy of its own model as --model, or start another run.",
                    checkpoint, summary_.options.model));
  }
  if (notes["digest"] != data_.digest) {
    throw Error(fmt::format(
        "{} is from a run on other samples than those of {}, or in another order, or with "
        "another tokenizer or chat template. Resume it with the same, or start another run.",
        checkpoint, summary_.options.data));
  }
  notes = load_checkpoint(trained_, optimiser_, order_, checkpoint);
  try {
    const Json progress = Json::parse(notes["progress"]);
    for (const Json& one : progress.at("epochs")) {
      if (!data_.test.empty()) summary_.test = {summary_.test_samples, one.at(1)};
      summary_.epochs.push_back({.loss = one.at(0), .test = summary_.test, .seconds = one.at(2)});
    }
    passages_seen_ = progress.at("passages");
    tokens_seen_ = progress.at("tokens");
    seconds_before_ = progress.at("seconds");
    loss_sum_.set(full({}, progress.at("loss_sum").get<double>()).to(model_.device()));
  } catch (const Json::exception&) {
    throw FileError(checkpoint + " is corrupt: it does not say how far its run got.");
  }
  crew_.require_same(notes["progress"], "their " + checkpoint);
  adjust(optimiser_, summary_.options.lr.value());
  crew_.note(fmt::format("Resuming {} after {} epochs", checkpoint, summary_.epochs.size()));
}

}  // namespace ferry::runs
