#include "optim/settings.hpp"

#include "platform/forks.hpp"
#include "tensor/data.hpp"

namespace ferry {

Settings::Settings(Treatments first)
    : family_(std::make_shared<Family>()),
      inherited_(std::make_shared<Treatments>(std::move(first))) {}

Settings::Version& Settings::version(const TensorCell& owner) const {
  std::erase_if(family_->versions, [](const auto& filed) { return filed.first.expired(); });
  return family_->versions.try_emplace(Internals::data(owner), Version{inherited_}).first->second;
}

std::shared_ptr<const Treatments> Settings::read(const TensorCell& owner) const {
  const core::Lock lock(family_->mutex);
  const Version& current = version(owner);
  current.guard.mode();  // A trace depends on each switch that it reads.
  return current.treatments;
}

void Settings::write(const TensorCell& owner, Treatments treatments) const {
  const core::Lock lock(family_->mutex);
  Version& current = version(owner);
  current.guard.set(Mode::test);
  current = {std::make_shared<Treatments>(std::move(treatments)), {}, current.unsaved};
}

Unsaved& Settings::unsaved(const TensorCell& owner) const {
  const core::Lock lock(family_->mutex);
  std::shared_ptr<Unsaved>& cells = version(owner).unsaved;
  if (!cells) {
    cells = std::make_shared<Unsaved>(Unsaved{State(zeros({}, DType::i64).to(owner.device()))});
  }
  return *cells;
}

void Settings::prepare_to_move(const TensorCell& owner) {
  const core::Lock lock(family_->mutex);
  const std::shared_ptr<const Treatments>& current = version(owner).treatments;
  if (inherited_ != current) inherited_ = current;
}

}  // namespace ferry
