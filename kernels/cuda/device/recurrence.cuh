#pragma once

// All steps of a recurrent layer in one kernel. A block works out some units for a tile of the batch's rows. After each
// step it waits only for the blocks with the same rows.

#include "cluster.cuh"
#include "mailbox.cuh"
#include "recurrent_product.cuh"

namespace tenon::detail::cuda {

/// Which elements a thread has: `width` rows of one unit.
template <class Product>
class RecurrenceTile {
 public:
  using T = typename Product::T;
  static constexpr int elements = Product::rows * Product::units;
  static constexpr int width = (elements + block_threads - 1) / block_threads;
  using Products = Pack<Pack<float, width>, Product::gates>;
  /// Of each run of the state. Those of padding are zeros.
  using Next = Pack<Pack<T, width>, Product::runs>;

  RecurrenceTile(const RecurrencePlan& plan, u32 block, const T* weight)
      : plan_(plan),
        row_group_(block / static_cast<u32>(plan.unit_groups)),
        unit_group_(block % static_cast<u32>(plan.unit_groups)),
        weight_(weight),
        product_(plan, unit_group_, weight) {
#pragma unroll
    for (int run = 0; run < Product::runs; ++run)
      places_[run] = kept_in_register(Product::place(row(0), run * product_.padded_units() + unit()));
  }

  int first_row() const { return row_group_ * Product::rows; }
  int row_step() const { return static_cast<int>(plan_.row_groups) * Product::rows; }
  int count(int first_row) const {
    if (!has_places() || unit() >= static_cast<int>(plan_.units)) return 0;
    return min(max(static_cast<int>(plan_.state.size) - first_row - row(0) + row_gap - 1, 0) / row_gap, width);
  }
  /// A thread that has no element gets the step's first.
  Point<3> element(int step, int first_row) const {
    Point<3> point;
    point.at[0] = step;
    point.at[1] = count(first_row) > 0 ? first_row + row(0) : 0;
    point.at[2] = count(first_row) > 0 ? unit() : 0;
    return point;
  }

 protected:
  static constexpr int row_gap = Product::rows / width;

  /// The same for a whole warp.
  static bool has_places() { return elements >= block_threads || threadIdx.x < elements; }
  static int row(int element) { return threadIdx.x / Product::units + element * row_gap; }
  int unit() const { return unit_group_ * Product::units + threadIdx.x % Product::units; }
  u32 place(int run, int element) const { return places_[run] + Product::place(element * row_gap, 0); }
  static auto total(int element) { return Product::total(row(element), threadIdx.x % Product::units); }

  Next first_state(const T* states, int first_row) const {
    Next next{};
#pragma unroll
    for (int n = 0; n < Product::runs * width; ++n) {
      if (n % width >= count(first_row)) continue;
      next.at[n / width].at[n % width] =
          states[(first_row + row(n % width)) * plan_.state.stride + n / width * plan_.units + unit()];
    }
    return next;
  }

  /// Of a block that has the whole depth.
  static Products own_products() {
    Products products;
#pragma unroll
    for (int element = 0; element < width; ++element) {
      const auto sums = total(element);
#pragma unroll
      for (int gate = 0; gate < Product::gates; ++gate) products.at[gate].at[element] = sums.at[gate];
    }
    return products;
  }

  /// An infinity has no pieces, and those of huge numbers overflow. Such sums are taken again, term by term.
  template <class StateAt>
  void mend(Products& products, int first_row, const StateAt& state_at) const {
    if constexpr (!is_half<T>) {
      float zero_if_finite = 0;
#pragma unroll
      for (int n = 0; n < Product::gates * width; ++n)
        zero_if_finite = fma(products.at[n / width].at[n % width], 0.0F, zero_if_finite);
      if (zero_if_finite == 0 || count(first_row) == 0) return;
      const int units = plan_.units;
#pragma unroll 1
      for (int n = 0; n < Product::gates * width; ++n) {
        const T* const line = weight_ + (n / width * units + unit()) * plan_.weight.stride;
        float sum = 0;
#pragma unroll 1
        for (int depth = 0; depth < Product::runs * units && sum == sum; ++depth) {
          const int place = Product::place(row(n % width), depth / units * product_.padded_units() + depth % units);
          sum = fma(state_at(place), line[depth * plan_.weight.depth_stride], sum);
        }
#pragma unroll
        for (int other = 0; other < Product::gates * width; ++other) {
          if (other == n) products.at[other / width].at[other % width] = sum;
        }
      }
    }
  }

  /// In a half type, with the next lane's.
  static u32 as_word(T element) {
    u32 word = 0;
    memcpy(&word, &element, sizeof(T));
    if constexpr (is_half<T>) word |= __shfl_down_sync(~0U, word, 1) << 16;
    return word;
  }

  const RecurrencePlan& plan_;
  int row_group_;
  int unit_group_;
  const T* weight_;
  Product product_;
  u32 places_[Product::runs];
};

/// Each tile of rows has a ring of mailboxes. One holds a step's state, and then the sums that the blocks of each team
/// send each other. A block that `TakesTurns` has several tiles.
template <class Product, bool TakesTurns>
class GridRecurrence : public RecurrenceTile<Product> {
  using Tile = RecurrenceTile<Product>;
  using Tile::plan_;
  using Tile::width;
  using typename Tile::Next;
  using typename Tile::Products;
  using typename Tile::T;

 public:
  GridRecurrence(const RecurrencePlan& plan, u32 block, const T* states, const T* weight, u32* mailboxes)
      : Tile(plan, block, weight), mailboxes_(mailboxes) {
#pragma unroll 1
    for (int row = this->first_row(); row < plan.state.size; row += this->row_step())
      post_state(mailbox(0, row), this->first_state(states, row));
    if (TakesTurns) request(mailbox(0, this->first_row()), 0);
  }

  Products multiply(int /*step*/, int first_row) {
    u32* const box = mailbox(0, first_row);
    if (!TakesTurns) request(box, 0);
    this->product_.multiply([&](int batch) {
      while (!have_come(requested_)) request(box, batch);
      const auto states = requested_;
      if (batch + 1 < Product::batches) {
        request(box, batch + 1);
      } else if (TakesTurns) {
        const int row = first_row + this->row_step();
        request(row < plan_.state.size ? mailbox(0, row) : mailbox(1, this->first_row()), 0);
      }
      return states;
    });
    if (!Tile::has_places()) return {};
    Products products = Product::parts == 1 ? Tile::own_products() : team_products(box);
    // The team has seen all of it come, but this thread may not have.
    this->mend(products, first_row, [&](int place) {
      u32 word = 0;
      while (word == 0) word = peek(box + place);
      return __uint_as_float(word);
    });
    return products;
  }

  void hand_on(int /*step*/, int first_row, const Next& next) const {
    post_state(mailbox(1, first_row), next);
    // All blocks have posted this step's state, and so have finished with the step before.
    if (Tile::has_places()) withdraw_all(mailbox(-1, first_row));
    __syncthreads();
  }

  void finish_step() {
    now_ = in_ring(1);
    // Twice between a withdrawal and the next look at that mailbox: for the writers, and then for the readers.
    if (++unsettled_ < (static_cast<int>(plan_.mailboxes) - 2) / 2) return;
    settle_withdrawals();
    unsettled_ = 0;
  }

 private:
  static constexpr int per_word = sizeof(u32) / sizeof(T);
  static constexpr int sent_sums = Product::parts * Product::gates * width;

  int in_ring(int steps_ahead) const {
    const int size = plan_.mailboxes;
    if (steps_ahead < 0) return (now_ == 0 ? size : now_) - 1;
    return steps_ahead > 0 && now_ + 1 == size ? 0 : now_ + steps_ahead;
  }
  /// Of this step, the last or the next.
  u32* mailbox(int steps_ahead, u32 first_row) const {
    const u32 number = first_row / Product::rows * static_cast<u32>(plan_.mailboxes) + in_ring(steps_ahead);
    return mailboxes_ + number * static_cast<u32>(plan_.mailbox_words);
  }

  void request(const u32* box, int batch) {
    requested_ =
        this->product_.load_states(batch, [&](int pack) { return peek(reinterpret_cast<const uint4*>(box) + pack); });
  }

  void post_state(u32* box, const Next& next) const {
    if (!Tile::has_places()) return;
#pragma unroll
    for (int n = 0; n < Product::runs * width; ++n) {
      const u32 word = Tile::as_word(next.at[n / width].at[n % width]);
      if (threadIdx.x % per_word == 0) post(box + this->place(n / width, n % width) / per_word, word);
    }
  }

  /// Sum number `n` that this thread receives as the block with `unit_group`: by part, then gate, then element.
  u32* sum_at(u32* box, int unit_group, int n) const {
    return box + static_cast<int>(plan_.state_words) + (unit_group * sent_sums + n) * (Tile::elements / width) +
           threadIdx.x;
  }
  /// Number `n` goes to the team's block `n / (gates * width)`.
  u32* sent_sum_at(u32* box, int n) const {
    constexpr int each = Product::gates * width;
    const int part = this->unit_group_ % Product::parts;
    return sum_at(box, this->unit_group_ - part + n / each, part * each + n % each);
  }

  Products team_products(u32* box) const {
#pragma unroll
    for (int element = 0; element < width; ++element) {
      const auto sums = Tile::total(element);
#pragma unroll
      for (int i = 0; i < sent_sums / width; ++i)
        post(sent_sum_at(box, i * width + element), __float_as_uint(sums.at[i]));
    }
    Pack<u32, sent_sums> words;
    do {
#pragma unroll
      for (int n = 0; n < sent_sums; ++n) words.at[n] = peek(sum_at(box, this->unit_group_, n));
    } while (!have_come(words));
    Products products{};
#pragma unroll
    for (int n = 0; n < sent_sums; ++n)
      products.at[n / width % Product::gates].at[n % width] += __uint_as_float(words.at[n]);
    return products;
  }

  void withdraw_all(u32* box) const {
#pragma unroll
    for (int n = 0; n < Product::runs * width; ++n) {
      if (threadIdx.x % per_word == 0) withdraw(box + this->place(n / width, n % width) / per_word);
    }
    if constexpr (Product::parts > 1) {
#pragma unroll
      for (int n = 0; n < sent_sums; ++n) withdraw(sent_sum_at(box, n));
    }
  }

  u32* mailboxes_;
  int now_ = 0;
  int unsettled_ = 0;
  typename Product::States requested_;
};

/// The `Blocks` with the same rows are a cluster, and store the state straight into each other's shared memory.
template <class Product, int Blocks>
class ClusterRecurrence : public RecurrenceTile<Product> {
  using Tile = RecurrenceTile<Product>;
  using Tile::width;
  using typename Tile::Next;
  using typename Tile::Products;
  using typename Tile::T;

 public:
  ClusterRecurrence(const RecurrencePlan& plan, u32 block, const T* states, const T* weight)
      : Tile(plan, block, weight) {
    if constexpr (Blocks > 1) {
      ClusterRound::start();
      ClusterRound::await_start();
      __syncthreads();
    }
    hand_on(-1, this->first_row(), this->first_state(states, this->first_row()));
  }

  Products multiply(int step, int first_row) const {
    if constexpr (Blocks > 1) {
      const ClusterRound round(step);
      round.expect(Product::rows * depth * sizeof(T));
      round.await();
    }
    const T* const state = before(step);
    this->product_.multiply([&](int batch) {
      return this->product_.load_states(batch, [&](int pack) { return reinterpret_cast<const uint4*>(state)[pack]; });
    });
    if (!Tile::has_places()) return {};
    Products products = Tile::own_products();
    this->mend(products, first_row, [&](int place) { return widen(state[place]); });
    return products;
  }

  void hand_on(int step, int /*first_row*/, const Next& next) const {
    if (Tile::has_places() && step + 1 < this->plan_.steps) {
#pragma unroll
      for (int n = 0; n < Product::runs * width; ++n)
        send(step + 1, before(step + 1) + this->place(n / width, n % width), next.at[n / width].at[n % width]);
    }
    __syncthreads();
  }

  static void finish_step() {}

 private:
  static constexpr int depth = Product::runs * Blocks * Product::units;

  static T* before(int step) {
    constexpr int count = Product::rows * ((depth + Product::span - 1) / Product::span * Product::span);
    return shared_at<T>(Product::shared_bytes) + step % ClusterRound::turns * count;
  }

  static void send(int step, T* place, T element) {
    if constexpr (Blocks == 1) {
      *place = element;
    } else {
      // Neighbours join their elements to 16 bytes, which each sends to other blocks.
      const u32 word = Tile::as_word(element);
      const auto part = [&](int number) { return __shfl_sync(~0U, word, number * Product::pack / 4, Product::pack); };
      const uint4 joined{part(0), part(1), part(2), part(3)};
      const int member = threadIdx.x % Product::pack;
#pragma unroll
      for (int first = 0; first < Blocks; first += Product::pack) {
        if (first + member < Blocks) ClusterRound(step).send(first + member, place - member, joined);
      }
    }
  }
};

}  // namespace tenon::detail::cuda
