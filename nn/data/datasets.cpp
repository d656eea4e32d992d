// How samples become a batch.

#include "autograd/tensor_impl.hpp"
#include "core/fail.hpp"

#include <tenon/data.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>

namespace tenon::data {

using detail::fail;

namespace {

void check_stackable(const TensorList& sample, std::int64_t index, const TensorList& first, std::int64_t first_index) {
  if (sample.size() != first.size()) {
    fail<ValueError>("DataLoader: sample {} has {} tensors, but sample {} has {}", index, sample.size(), first_index,
                     first.size());
  }
  for (std::size_t field = 0; field < sample.size(); ++field) {
    if (!sample[field].defined()) fail<ValueError>("DataLoader: field {} of sample {} is undefined", field, index);
    if (sample[field].shape() == first[field].shape()) continue;
    fail<ShapeError>("DataLoader: field {} has shape {} in sample {} but {} in sample {}; pad them in a get_batch",
                     field, sample[field].shape(), index, first[field].shape(), first_index);
  }
}

}  // namespace

TensorDataset::TensorDataset(const TensorList& tensors) {
  if (tensors.empty()) fail<ValueError>("TensorDataset: there are no tensors");
  for (const Tensor& x : tensors) {
    if (x.dim() == 0) fail<ShapeError>("TensorDataset: a tensor of shape [] has no axis of samples");
    if (x.size(0) != tensors[0].size(0)) {
      fail<ShapeError>("TensorDataset: {} and {} differ in their number of samples", tensors[0].shape(), x.shape());
    }
    tensors_.push_back(x.detach());
  }
}

TensorList TensorDataset::get(std::int64_t index) const {
  TensorList sample;
  for (const Tensor& x : tensors_) sample.push_back(x[index]);
  return sample;
}

Batch TensorDataset::get_batch(std::span<const std::int64_t> indices) const {
  Batch batch;
  for (const Tensor& x : tensors_) batch.push_back(index_select(x, 0, tensor(indices, {-1}, {.device = x.device()})));
  return batch;
}

std::uint64_t TensorDataset::revision() const {
  std::uint64_t writes = 0;
  for (const Tensor& x : tensors_) writes += detail::view_of(x).storage->version();
  return writes;
}

DataLoader::Fetch DataLoader::stacking(std::function<TensorList(std::int64_t)> get) {
  return [get = std::move(get)](std::span<const std::int64_t> indices) {
    std::vector<TensorList> samples;
    for (const std::int64_t index : indices) {
      samples.push_back(get(index));
      check_stackable(samples.back(), index, samples.front(), indices.front());
    }
    TensorList batch;
    for (std::size_t field = 0; field < samples.front().size(); ++field) {
      TensorList column;
      for (const TensorList& sample : samples) column.push_back(sample[field]);
      batch.push_back(stack(column));
    }
    return batch;
  };
}

}  // namespace tenon::data
