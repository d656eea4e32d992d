// `Sequential`, `ParameterList`, and the errors of all containers.

#include "core/fail.hpp"

#include <tenon/nn/layers.hpp>
#include <tenon/nn/module_list.hpp>

namespace tenon {

std::size_t detail::list_position(const char* list, std::int64_t position, std::size_t size) {
  const auto count = static_cast<std::int64_t>(size);
  if (position < -count || position >= count)
    fail<IndexError>("{}: index {} is outside its {} elements", list, position, count);
  return position < 0 ? position + count : position;
}

void detail::fail_missing_key(std::string_view key) { fail<IndexError>("ModuleDict: there is no module \"{}\"", key); }

namespace nn {

ParameterList::ParameterList(std::initializer_list<Tensor> parameters) : Module("ParameterList") {
  for (const Tensor& parameter : parameters) push_back(parameter);
}

void ParameterList::push_back(const Tensor& parameter) {
  parameters_->push_back(register_parameter(std::to_string(size()), parameter, {.is_shared = true}));
}

const Tensor& ParameterList::operator[](std::int64_t position) const {
  return (*parameters_)[detail::list_position("ParameterList", position, size())];
}

Sequential::Sequential(std::initializer_list<Layer> layers) : UnaryModule("Sequential") {
  for (const Layer& layer : layers) push_back(layer);
}

void Sequential::push_back(const Layer& layer) {
  layers_->push_back(register_module(std::to_string(size()), layer, {.is_shared = true}));
}

const AnyModule& Sequential::operator[](std::int64_t position) const {
  return (*layers_)[detail::list_position("Sequential", position, size())];
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor result = x;
  for (const Layer& layer : *layers_) result = layer(result);
  return result;
}

}  // namespace nn

}  // namespace tenon
