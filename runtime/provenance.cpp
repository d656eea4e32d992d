// Folds each launch and its operands into a hash of its outputs.

#include "runtime/provenance.hpp"

namespace tenon::detail {
namespace {

/// `mix_hash` alone keeps a difference in the high bits, as between two reals, where another one can cancel it.
std::uint64_t folded(std::uint64_t hash, std::uint64_t value) {
  return mix_hash(mix_hash(hash, static_cast<std::int64_t>(value)), static_cast<std::int64_t>(value >> 32U));
}

std::uint64_t provenance_of_contents(Storage& storage) {
  const Storage::Provenance& known = storage.provenance;
  if (known.hash == 0) {
    if (storage.generation() < modes.checkpoint_generation)
      return folded(folded(2, storage.serial()), storage.version());
    // The function made it, and filled it without a launch on this thread. Each run has another such storage.
    set_provenance(storage, 1);
  }
  return folded(known.hash, storage.version() - known.version);
}

void track_write(const View& output, std::uint64_t hash, bool keeps_some) {
  Storage& storage = *output.storage;
  if (keeps_some || output.numel() * element_size(output.dtype) != storage.bytes()) {
    hash = folded(hash, provenance_of(output));
  }
  storage.bump_version();
  set_provenance(storage, hash);
}

}  // namespace

std::uint64_t provenance_of(const View& view) {
  return folded(view.storage ? provenance_of_contents(*view.storage) : 0, view.offset);
}

void set_provenance(Storage& storage, std::uint64_t hash) {
  storage.provenance.hash = hash | 1U;
  storage.provenance.version = storage.version();
}

void track_launch(const Launch& launch) {
  LaunchKey key;
  write_key(launch, key);
  // A program goes by its code, since the function may make an op of its own in each run.
  std::uint64_t hash = launch.program != nullptr ? program_hash(*launch.program) : 0;
  for (const std::int64_t word : key) hash = folded(hash, word == Word::of(launch.program).integer ? 0 : word);
  for (const View* input : launch.inputs) hash = folded(hash, provenance_of(*input));
  for (const View* output : launch.outputs) {
    hash = folded(hash, 1);
    track_write(*output, hash, traits_of(launch.kind).updates);
  }
}

void track_transfer(const View& to, const View& from) { track_write(to, provenance_of(from), false); }

}  // namespace tenon::detail
