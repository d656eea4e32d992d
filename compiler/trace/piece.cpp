// Writes launches as words, and reads them back as steps.

#include "compiler/trace/piece.hpp"

#include "core/prefetch.hpp"

#include <algorithm>
#include <cstring>

namespace tenon::detail {
namespace {

/// It may overwrite the words that follow: copying all that a shape holds inline costs less than a loop.
[[gnu::always_inline]] inline void copy_words(const Shape& shape, std::int64_t* to) {
  if (shape.size() <= WordList::slack) [[likely]] {
    std::memcpy(to, shape.data(), WordList::slack * sizeof(*to));
  } else {
    std::ranges::copy(shape, to);
  }
}

void read_shape(const std::int64_t*& words, std::size_t rank, Shape& shape) {
  shape.clear();
  shape.append(std::span(std::exchange(words, words + rank), rank));
}

}  // namespace

int Piece::search(const Storage& storage) const {
  if (!index_) index_.emplace();
  for (; indexed_ < buffers_.size(); ++indexed_) {
    if (!buffers_[indexed_].is_new()) index_->insert(buffers_[indexed_].storage.get(), static_cast<int>(indexed_));
  }
  return index_->find(&storage);
}

void Piece::adopt(Ref<Storage> storage, Queue& queue) {
  const auto number = static_cast<std::uint32_t>(buffers_.size());
  Buffer& buffer = add_new(storage->device(), queue, storage->bytes());
  storage->place_in_piece.store(number, std::memory_order_relaxed);
  storage->claims.add(claim_on(buffer));
  buffer.storage = std::move(storage);
  // Any other device may be kept by nothing but this storage.
  if (buffer.device->is_permanent()) recent_[next_recent_++ % recent_.size()] = number;
}

void Piece::drop_recent_temporaries() noexcept {
  for (std::uint32_t& number : recent_) {
    if (number != no_buffer && buffers_[number].storage->use_count() == 1)
      buffers_[std::exchange(number, no_buffer)].storage = {};
  }
}

void Piece::give_temporaries_storage() {
  for (Buffer& buffer : buffers_) {
    if (!buffer.storage) buffer.storage = Ref<Storage>::make(*buffer.device, buffer.bytes);
  }
}

[[gnu::always_inline]] inline void Piece::write_operand(const View& view, bool writes, std::int64_t*& structure,
                                                        std::int64_t*& sizes) {
  const std::size_t rank = view.shape.size();
  int number = -1;
  bool is_on_host = false;
  std::int64_t offset = view.offset;
  copy_words(view.shape, sizes + 1);
  copy_words(view.strides, sizes + 1 + rank);
  if (view.storage) {
    is_on_host = view.storage->device().is_host();
    number = buffer_of(*view.storage);
    if (number < 0) {
      number = static_cast<int>(buffers_.size());
      hold_older(view, offset, writes);
    }
    if (Buffer& buffer = buffers_[number]; !buffer.is_new()) {
      std::int64_t signs = 0;
      for (const std::int64_t stride : view.strides) signs |= stride;
      offset = offset == buffer.anchor || view.numel() == 0 ? 0 : offset - buffer.anchor;
      note_older(buffer, offset != 0 || signs < 0, writes);
    }
  } else if (view.source == Source::Scalar) {
    numbers_.push_back({std::exchange(offset, 0)});
  }
  *structure++ = OperandWord{number, static_cast<std::uint8_t>(rank), view.source, view.dtype, is_on_host}.packed();
  *sizes = offset;
  sizes += 1 + 2 * rank;
}

void Piece::add(const LaunchType& type, const Shape& shape, Views inputs, Views outputs) {
  std::size_t size_words = shape.size();
  for (const View* input : inputs) size_words += 1 + 2 * input->shape.size();
  for (const View* output : outputs) size_words += 1 + 2 * output->shape.size();
  entries_.push_back({&type, static_cast<std::uint32_t>(structure_.size()), static_cast<std::uint32_t>(sizes_.size()),
                      static_cast<std::uint32_t>(numbers_.size())});
  try {
    note_session(*type.step.session);
    std::int64_t* structure = structure_.extend(1 + inputs.size() + outputs.size());
    std::int64_t* sizes = sizes_.extend(size_words);
    *structure++ = std::bit_cast<std::int64_t>(LaunchWord{type.serial, static_cast<std::uint32_t>(inputs.size()),
                                                          static_cast<std::uint32_t>(outputs.size()),
                                                          static_cast<std::uint32_t>(shape.size())});
    copy_words(shape, sizes);
    sizes += shape.size();
    for (const View* input : inputs) write_operand(*input, false, structure, sizes);
    for (const View* output : outputs) write_operand(*output, true, structure, sizes);
    if (type.is_copy && inputs[0]->storage && inputs[0]->dtype == outputs[0]->dtype) copies_.push_back(size() - 1);
  } catch (...) {
    truncate(size() - 1);
    throw;
  }
  may_throw_ |= type.may_throw;
}

void Piece::attach(std::shared_ptr<const Collective> collective) {
  try {
    collectives_.emplace_back(size() - 1, std::move(collective));
  } catch (...) {
    truncate(size() - 1);
    throw;
  }
}

void Piece::join_from(std::size_t first) noexcept {
  for (std::size_t launch = first + 1; launch < size(); ++launch) entries_[launch].joins_previous = true;
}

void Piece::truncate(std::size_t launch_count) noexcept {
  if (launch_count >= size()) return;
  const Entry& first = entries_[launch_count];
  structure_.truncate(first.structure_at);
  sizes_.truncate(first.sizes_at);
  numbers_.resize(first.numbers_at);
  while (!copies_.empty() && copies_.back() >= launch_count) copies_.pop_back();
  while (!collectives_.empty() && collectives_.back().first >= launch_count) collectives_.pop_back();
  entries_.resize(launch_count);
}

void Piece::split_scattered_buffers() {
  struct Reach {
    int buffer;
    Extent extent;
    Use use;
    std::size_t cluster = 0;
  };
  SmallVector<Reach, 16> reaches;
  Shape shape;
  Strides strides;
  for (std::size_t launch = 0; launch < size(); ++launch) {
    for_each_use(launch, [&](const Use& use) {
      if (!buffers_[use.word.buffer].is_scattered) return;
      const std::int64_t* sizes = &sizes_[use.sizes_at];
      const std::int64_t offset = *sizes++;
      read_shape(sizes, use.word.rank, shape);
      read_shape(sizes, use.word.rank, strides);
      const Extent extent = reach(shape, strides);
      if (extent.size() > 0) reaches.push_back({use.word.buffer, {offset + extent.begin, offset + extent.end}, use});
    });
  }

  struct Cluster {
    int source;
    Extent extent;
    std::int64_t old_anchor;
    int buffer = -1;
  };
  SmallVector<Cluster, 8> clusters;
  SmallVector<Reach*, 16> order;
  for (Reach& each : reaches) order.push_back(&each);
  std::ranges::sort(order, {}, [](const Reach* each) { return std::pair(each->buffer, each->extent.begin); });
  for (Reach* each : order) {
    if (clusters.empty() || clusters.back().source != each->buffer || clusters.back().extent.end < each->extent.begin) {
      clusters.push_back({each->buffer, each->extent, buffers_[each->buffer].anchor});
    }
    clusters.back().extent.end = std::max(clusters.back().extent.end, each->extent.end);
    each->cluster = clusters.size() - 1;
  }

  // Numbered by first use, so that it does not matter which part lies first in memory.
  buffers_.reserve(buffers_.size() + clusters.size());
  for (const Reach& each : reaches) {
    Cluster& cluster = clusters[each.cluster];
    if (cluster.buffer < 0) {
      const bool is_first = std::exchange(buffers_[cluster.source].is_scattered, false);
      cluster.buffer = is_first ? cluster.source : static_cast<int>(buffers_.size());
      if (!is_first) buffers_.push_back(buffers_[cluster.source]);
      buffers_[cluster.buffer].anchor = cluster.old_anchor + cluster.extent.begin;
    }
    OperandWord word = each.use.word;
    word.buffer = cluster.buffer;
    structure_[each.use.structure_at] = word.packed();
    sizes_[each.use.sizes_at] -= cluster.extent.begin;
  }
}

void Piece::close() {
  if (has_scattered_) split_scattered_buffers();
  std::int64_t* structure = structure_.extend(buffers_.size() + 1);
  std::int64_t* sizes = sizes_.extend(buffers_.size());
  for (Buffer& buffer : buffers_) {
    *sizes++ = static_cast<std::int64_t>(buffer.bytes);
    if (!buffer.is_new()) {
      has_lenders_ |= buffer.can_lend();
    } else if (buffer.storage && buffer.storage->use_count() > 1) {
      results_.push_back(static_cast<int>(&buffer - buffers_.data()));
    } else {
      buffer.is_temporary = true;
      // While it is still in the cache.
      if (buffer.storage && buffer.device->is_permanent()) buffer.storage = {};
    }
    *structure++ = static_cast<int>(buffer.is_new()) + static_cast<int>(buffer.is_temporary) +
                   2 * static_cast<int>(buffer.may_extend);
  }
  *structure = 2 * std::ssize(buffers_) + static_cast<int>(is_deterministic());
}

void Piece::clear() noexcept {
  for (const Buffer& buffer : buffers_) {
    if (!buffer.storage) continue;
    // The kernels have pushed the storages out of the caches, and each atomic write would wait for one alone.
    constexpr std::ptrdiff_t ahead = 6;
    if (&buffers_.back() - &buffer >= ahead) prefetch_bytes((&buffer + ahead)->storage.get(), sizeof(Storage));
    if (buffer.storage->has_samples_after(0)) buffer.storage->deallocate();
    buffer.storage->claims.drop(claim_on(buffer));
  }
  buffers_.clear();
  entries_.clear();
  structure_.truncate(0);
  sizes_.truncate(0);
  numbers_.clear();
  collectives_.clear();
  results_.clear();
  copies_.clear();
  sessions_.clear();
  recent_.fill(no_buffer);
  index_.reset();
  indexed_ = repeated_launches_ = held_bytes_ = extended_bytes_ = last_stamp_ = 0;
  has_scattered_ = holds_spaced_ = may_throw_ = has_lenders_ = false;
}

bool Piece::is_deterministic() const noexcept {
  return std::ranges::any_of(sessions_, [](const Session* session) { return session->options().deterministic; });
}

std::size_t Piece::abandoned_bytes() const noexcept {
  std::size_t bytes = 0;
  for (const Buffer& buffer : buffers_) {
    if (!buffer.is_new() && buffer.storage->use_count() == 1) bytes += buffer.storage->bytes();
  }
  return bytes;
}

void Piece::read(std::size_t launch, Step& step) const {
  step = entries_[launch].type->step;
  read_operands(launch, sizes(), step);
  const auto attached = std::ranges::lower_bound(collectives_, launch, {}, [](const auto& each) { return each.first; });
  if (attached != collectives_.end() && attached->first == launch) step.collective = attached->second;
}

void Piece::read_operands(std::size_t launch, std::span<const std::int64_t> words, Step& step) const {
  const Entry& entry = entries_[launch];
  const std::int64_t* structure = &structure_.all()[entry.structure_at];
  const std::int64_t* sizes = words.data() + entry.sizes_at;
  const Word* number = numbers_.data() + entry.numbers_at;
  const auto header = std::bit_cast<LaunchWord>(*structure++);
  step.kind = entry.type->step.kind;
  step.is_transfer = entry.type->step.is_transfer;
  read_shape(sizes, header.rank, step.shape);
  step.inputs.resize(header.inputs);
  step.outputs.resize(header.outputs);
  for (std::vector<Access>* side : {&step.inputs, &step.outputs}) {
    for (Access& operand : *side) {
      const auto word = std::bit_cast<OperandWord>(*structure++);
      operand.buffer = word.buffer;
      operand.source = word.source;
      operand.dtype = word.dtype;
      operand.offset = *sizes++;
      if (word.source == Source::Scalar) operand.offset = (number++)->integer;
      read_shape(sizes, word.rank, operand.shape);
      read_shape(sizes, word.rank, operand.strides);
    }
  }
}

void Piece::for_each_buffer(std::size_t launch, const std::function<void(int buffer)>& visit) const {
  for_each_use(launch, [&](const Use& use) { visit(use.word.buffer); });
}

std::size_t Piece::launch_at(std::uint32_t Entry::* part, std::size_t word) const {
  if (part == &Entry::structure_at && word + buffers_.size() + 1 >= structure_.size()) return size();
  if (part == &Entry::sizes_at && word + buffers_.size() >= sizes_.size()) return size();
  return std::ranges::upper_bound(entries_, word, {}, part) - entries_.begin() - 1;
}

Graph Piece::graph(std::span<const int> number_sources) const {
  Graph graph{.number_count = std::ssize(numbers_)};
  for (const Buffer& buffer : buffers_) {
    graph.buffers.push_back({Ref(buffer.device), buffer.bytes, buffer.is_temporary, !buffer.is_new()});
    graph.buffers.back().is_new_result = buffer.is_new() && !buffer.is_temporary;
    graph.buffers.back().may_extend = buffer.may_extend;
  }
  graph.steps.resize(size());
  const int* source = number_sources.data();
  for (std::size_t launch = 0; launch < size(); ++launch) {
    Step& step = graph.steps[launch];
    read(launch, step);
    step.fit_operands();
    // Alone, it can be left out.
    if (step.is_plain_copy() && buffers_[step.outputs[0].buffer].may_extend && step.outputs[0].offset == 0)
      step.fusion_limit = FusionLimit::None;
    for (Access& input : step.inputs) {
      if (input.source == Source::Scalar) input.offset = Graph::number_tag + *source++;
    }
    for_each_access(step, [&](const Access& access, bool /*writes*/) {
      std::size_t& bytes = graph.buffers[access.buffer].bytes;
      if (!buffers_[access.buffer].is_new()) bytes = std::max<std::size_t>(bytes, access.byte_extent().end);
    });
  }
  return graph;
}

}  // namespace tenon::detail
