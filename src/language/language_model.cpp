#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "language/transformer.hpp"
#include "nn/layer_support.hpp"

namespace ferry {

Tensor language::attend_causally(const Tensor& q, const Tensor& k, const Tensor& v,
                                 const TokenInputs& inputs, size_t layer,
                                 AttentionOptions options) {
  options.key_mask = inputs.mask;
  if (!inputs.caches.empty()) {
    const KeyValueCache& cache = inputs.caches[layer];
    if (inputs.start.has_value()) return cache.attend(q, k, v, inputs.start, options);
    // The first tokens have only each other to attend to, whatever the capacity.
    cache.keys.set(update_slice(cache.keys, -2, 0, k));
    cache.values.set(update_slice(cache.values, -2, 0, v));
    if (inputs.mask.has_value()) options.key_mask = slice(inputs.mask, -1, {.stop = k.size(-2)});
  }
  options.causal = true;
  options.need_weights = false;
  return dot_product_attention(q, k, v, options).y;
}

void language::require_decoder(const LanguageModel& model, const char* purpose) {
  if (LanguageParts::of(model).facts.head == Head::next_token) return;
  throw Error(fmt::format("{} does not predict the next token, so it cannot {}.",
                          model.description(), purpose));
}

LanguageModel::LanguageModel(std::unique_ptr<detail::Transformer> network)
    : network_(std::move(network)) {}

LanguageModel::LanguageModel(const LanguageModel& other) : network_(other.network_->copy()) {}

LanguageModel& LanguageModel::operator=(const LanguageModel& other) {
  if (this != &other) network_ = other.network_->copy();
  return *this;
}

LanguageModel::~LanguageModel() = default;

Tensor LanguageModel::operator()(const Tensor& ids, const TokenInputs& inputs) const {
  return logits(features(ids, inputs));
}

Tensor LanguageModel::features(const Tensor& ids, const TokenInputs& inputs) const {
  const language::Facts& facts = network_->facts;
  if (ids.rank() != 2 || ids.size(1) < 1 || ids.size(1) > facts.context) {
    refuse(description(), fmt::format("ids of [batch, length], with 1 to {} tokens, found shape {}",
                                      facts.context, ids.shape()));
  }
  const int64_t caches = facts.cached_features > 0 ? facts.layers : 0;
  const bool wants_caches = !inputs.caches.empty() || inputs.start.has_value();
  if (wants_caches && (caches == 0 || std::ssize(inputs.caches) != caches)) {
    refuse(description(),
           fmt::format("{} caches, as new_caches gives, found {}", caches, inputs.caches.size()));
  }
  TokenInputs placed = inputs;
  if (!placed.positions.has_value()) {
    placed.positions = positions(ids, ids.size(1));
    if (inputs.start.has_value()) placed.positions += inputs.start;
  }
  return network_->features(ids, placed);
}

Tensor LanguageModel::logits(const Tensor& features) const {
  if (network_->facts.head != language::Head::none) return network_->logits(features);
  throw Error(description() + " has no head that gives logits. Use its features.");
}

std::vector<KeyValueCache> LanguageModel::new_caches(int64_t batch, int64_t capacity) const {
  const language::Facts& facts = network_->facts;
  if (facts.cached_features == 0) throw Error(description() + " is no decoder, and has no cache.");
  const Tensor like = zeros({}, dtype()).to(device());
  std::vector<KeyValueCache> caches;
  caches.reserve(facts.layers);
  for (int64_t layer = 0; layer < facts.layers; ++layer)
    caches.emplace_back(Shape{batch, capacity, facts.cached_features}, like);
  return caches;
}

const Tokenizer& LanguageModel::tokenizer() const {
  if (network_->origin->tokenizer) return *network_->origin->tokenizer;
  throw FileError(description() +
                  " has no tokenizer.json. Transformers writes one with the tokenizer's "
                  "save_pretrained.");
}

int64_t LanguageModel::context_length() const { return network_->facts.context; }
int64_t LanguageModel::vocabulary_size() const { return network_->facts.vocabulary; }
const std::vector<std::string>& LanguageModel::labels() const { return network_->facts.labels; }
Device LanguageModel::device() const { return weight_device(network_->tokens()); }
DType LanguageModel::dtype() const { return weight_dtype(network_->tokens()); }
std::string LanguageModel::description() const { return network_->origin->name; }

void LanguageModel::ferry_fields(detail::Fields& fields, const std::string& path) {
  network_->add_to(fields, path);
  fields.add(path, network_->sentences);
}

}  // namespace ferry
