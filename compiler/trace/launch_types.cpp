// Finds a launch's type in a hash table, and adds new ones.

#include "compiler/trace/launch_types.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

std::size_t hash_of(const LaunchHeader& header) noexcept {
  std::int64_t attribute = static_cast<std::int64_t>(header.reduced_axes()) + Word::of(header.user_kernel()).integer;
  if (const auto* attention = std::get_if<backend::AttentionAttributes>(&header.attributes)) {
    attribute = Word::of(attention->scale).integer;
  }
  return mix_hash(mix_hash(attribute, Word::of(header.name).integer), Word::of(header.program).integer) >> 32U;
}

}  // namespace

const LaunchType* LaunchTypes::find(const Session& session, const DeviceState& device, const LaunchHeader& header,
                                    bool is_transfer, bool is_recomputed) const {
  // It stops compiling if a header gains a field.
  const auto& [kind, name, shape, program, attributes, decomposition, options, is_fallback] = header;
  for (std::size_t at = hash_of(header);; ++at) {
    const LaunchType* type = table_[at & (table_.size() - 1)];
    if (type == nullptr) return nullptr;
    const Step& known = type->step;
    if (known.program == program && known.name == name && known.kind == kind && known.session.get() == &session &&
        known.device == &device && known.decomposition == decomposition && known.options == options &&
        known.is_fallback == is_fallback && known.is_transfer == is_transfer && known.is_recomputed == is_recomputed &&
        known.attributes.index() == attributes.index() &&
        (attributes.index() == 0 ? known.reduced_axes() == header.reduced_axes() : known.attributes == attributes)) {
      return type;
    }
  }
}

const LaunchType& LaunchTypes::of_launch(Session& session, DeviceState& device, const LaunchHeader& header) {
  const LaunchType* known = find(session, device, header, false, modes.recomputing);
  return known != nullptr ? *known : add(Step::of(session, device, header));
}

const LaunchType& LaunchTypes::of_transfer(Session& session, const View& to, const View& from, const char* name) {
  Step step = Step::transfer(session, to, from);
  if (name != nullptr) step.name = name;
  const LaunchType* known = find(session, *step.device, step, true, false);
  return known != nullptr ? *known : add(std::move(step));
}

const LaunchType& LaunchTypes::add(Step step) {
  if (4 * types_.size() >= table_.size()) index_all(2 * table_.size());
  sessions_.reserve(sessions_.size() + 1);
  const bool may_throw = step.device->is_host() && (step.checks_indices() || step.kind == OpKind::User);
  const bool is_copy = step.is_map() && step.program->code.size() == 1 &&
                       step.program->code[0].opcode == Opcode::Input && step.program->outputs.size() == 1;
  const LaunchType& type = *types_.emplace_back(
      std::make_unique<LaunchType>(LaunchType{std::move(step), ++last_serial_, may_throw, is_copy}));
  if (std::ranges::count(sessions_, type.step.session.get()) == 0) sessions_.push_back(type.step.session.get());
  index(type);
  return type;
}

void LaunchTypes::index(const LaunchType& type) noexcept {
  std::size_t at = hash_of(type.step);
  while (table_[at & (table_.size() - 1)] != nullptr) ++at;
  table_[at & (table_.size() - 1)] = &type;
}

void LaunchTypes::index_all(std::size_t table_size) {
  table_.assign(table_size, nullptr);
  for (const auto& type : types_) index(*type);
}

Ref<Session> LaunchTypes::ended_session() const {
  const auto ended = std::ranges::find_if(sessions_, [](const Session* session) { return session->handles == 0; });
  return Ref(ended != sessions_.end() ? *ended : nullptr);
}

void LaunchTypes::forget(const Session& session) {
  std::erase(sessions_, &session);
  std::erase_if(types_, [&](const auto& type) { return type->step.session.get() == &session; });
  index_all(table_.size());
}

void LaunchTypes::clear() {
  sessions_.clear();
  types_.clear();
  index_all(table_.size());
}

}  // namespace tenon::detail
