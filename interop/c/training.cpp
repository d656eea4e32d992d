// The C API's models, optimizers and checkpoints.

#include "interop/c/boundary.hpp"

#include <tenon/checkpoint.hpp>
#include <tenon/io/weights.hpp>
#include <tenon/nn/exported.hpp>
#include <tenon/session.hpp>

#include <algorithm>

struct tenon_model {
  static constexpr char kind[] = "model";
  tenon::nn::Exported model;
  tenon::Device device;
};

struct tenon_optimizer {
  static constexpr char kind[] = "optimizer";
  tenon::optim::Optimizer optimizer;
};

namespace tenon::detail::c_api {
namespace {

const ExportedTensor& listed(const std::vector<ExportedTensor>& list, std::size_t index, const char* what) {
  if (index >= list.size())
    fail<IndexError>("index {} is out of range for the model's {} {}", index, list.size(), what);
  return list[index];
}

void describe_value(const ExportedTensor& value, tenon_value_info* info) {
  *required(info, "info") = {value.name.c_str(), code_of(value.dtype), static_cast<int>(value.shape.size())};
  std::ranges::copy(value.shape, info->shape);
}

/// Those of `options` that a `tenon_setting` can name.
template <class Options>
std::map<std::string_view, double*> settings_in(Options& options) {
  std::map<std::string_view, double*> fields{{"lr", &options.lr}, {"weight_decay", &options.weight_decay}};
  if constexpr (requires { options.momentum; }) fields["momentum"] = &options.momentum;
  if constexpr (requires { options.beta1; }) fields.insert({{"beta1", &options.beta1}, {"beta2", &options.beta2}});
  if constexpr (requires { options.alpha; }) fields["alpha"] = &options.alpha;
  if constexpr (requires { options.eps; }) fields["eps"] = &options.eps;
  return fields;
}

template <class Kind, class Options>
optim::Optimizer configured(std::string_view kind, const TensorList& parameters,
                            std::span<const tenon_setting> settings) {
  Options options;
  const std::map<std::string_view, double*> fields = settings_in(options);
  for (const auto& [name, value] : settings) {
    const auto field = fields.find(required(name, "a setting's name"));
    if (field == fields.end()) fail<ValueError>("{} has no setting \"{}\"", kind, name);
    *field->second = value;
  }
  return Kind(parameters, options);
}

optim::Optimizer optimizer_named(std::string_view kind, const TensorList& parameters,
                                 std::span<const tenon_setting> settings) {
  if (kind == "sgd") return configured<optim::SGD, optim::SGDOptions>(kind, parameters, settings);
  if (kind == "adam") return configured<optim::Adam, optim::AdamOptions>(kind, parameters, settings);
  if (kind == "adamw") return configured<optim::AdamW, optim::AdamWOptions>(kind, parameters, settings);
  if (kind == "rmsprop") return configured<optim::RMSprop, optim::RMSpropOptions>(kind, parameters, settings);
  fail<ValueError>("there is no optimizer \"{}\"; choose sgd, adam, adamw or rmsprop", kind);
}

void give_optimizer(const char* kind, const TensorList& parameters, const tenon_setting* settings, std::size_t count,
                    tenon_optimizer** optimizer) {
  required(optimizer, "optimizer");
  *optimizer = new_handle(
      tenon_optimizer{optimizer_named(required(kind, "kind"), parameters, required(settings, count, "settings"))});
}

TrainingState training_state(const tenon_model* model, const tenon_optimizer* optimizer) {
  if (model == nullptr && optimizer == nullptr) fail<ValueError>("model and optimizer are both null");
  TrainingState state;
  if (model != nullptr) state.model = object_of(model)->model;
  if (optimizer != nullptr) state.optimizer = object_of(optimizer)->optimizer;
  return state;
}

}  // namespace

extern "C" {

TENON_C_API tenon_status tenon_model_load(const char* path, tenon_model** model) {
  return guarded(__func__, [&] {
    required(model, "model");
    *model = new_handle(tenon_model{load_exported(required(path, "path")), DeviceSession::current().device()});
  });
}

TENON_C_API tenon_status tenon_model_describe(const tenon_model* model, tenon_model_info* info) {
  return guarded(__func__, [&] {
    const ExportedInfo& all = object_of(model)->model.info();
    *required(info, "info") = {all.inputs.size(), all.outputs.size(), all.parameters.size()};
  });
}

TENON_C_API tenon_status tenon_model_input(const tenon_model* model, std::size_t index, tenon_value_info* info) {
  return guarded(__func__,
                 [&] { describe_value(listed(object_of(model)->model.info().inputs, index, "inputs"), info); });
}

TENON_C_API tenon_status tenon_model_output(const tenon_model* model, std::size_t index, tenon_value_info* info) {
  return guarded(__func__,
                 [&] { describe_value(listed(object_of(model)->model.info().outputs, index, "outputs"), info); });
}

TENON_C_API tenon_status tenon_model_parameter_name(const tenon_model* model, std::size_t index, const char** name) {
  return guarded(__func__, [&] {
    *required(name, "name") = listed(object_of(model)->model.info().parameters, index, "parameters").name.c_str();
  });
}

TENON_C_API tenon_status tenon_model_tensor(const tenon_model* model, const char* name, tenon_tensor** tensor) {
  return guarded(__func__, [&] {
    const std::shared_ptr<tenon_model> held = object_of(model);
    required(name, "name");
    required(tensor, "tensor");
    for (const auto& list : {held->model.named_parameters(), held->model.named_buffers()}) {
      const auto found = std::ranges::find(list, std::string_view(name), &nn::NamedTensor::name);
      if (found != list.end()) return give_tensors({found->tensor}, {tensor, 1});
    }
    fail<ValueError>("the model has no parameter or buffer \"{}\"; tenon-info lists them", name);
  });
}

TENON_C_API tenon_status tenon_model_forward(const tenon_model* model, tenon_tensor* const* inputs,
                                             std::size_t input_count, tenon_tensor** outputs,
                                             std::size_t output_count) {
  return guarded(__func__, [&] {
    const std::shared_ptr<tenon_model> held = object_of(model);
    const ExportedInfo& info = held->model.info();
    if (input_count != info.inputs.size() || output_count != info.outputs.size()) {
      fail<ValueError>("the model has {} inputs and {} outputs, not {} and {}", info.inputs.size(), info.outputs.size(),
                       input_count, output_count);
    }
    const std::span<tenon_tensor*> results = required(outputs, output_count, "outputs");
    TensorList arguments;
    for (const tenon_tensor* input : required(inputs, input_count, "inputs")) {
      const char* name = info.inputs[arguments.size()].name.c_str();
      arguments.push_back(input != nullptr ? tensor_of(input, name).to(held->device) : Tensor());
    }
    give_tensors(held->model(arguments), results);
  });
}

TENON_C_API tenon_status tenon_model_save_weights(const tenon_model* model, const char* path) {
  return guarded(__func__, [&] { io::save_safetensors(required(path, "path"), object_of(model)->model.state_dict()); });
}

TENON_C_API tenon_status tenon_model_load_weights(tenon_model* model, const char* path, const char* prefix) {
  return guarded(__func__, [&] {
    load_weights(object_of(model)->model, required(path, "path"), {.prefix = prefix != nullptr ? prefix : ""});
  });
}

TENON_C_API tenon_status tenon_optimizer_create(const char* kind, const tenon_model* model,
                                                const tenon_setting* settings, std::size_t setting_count,
                                                tenon_optimizer** optimizer) {
  return guarded(__func__, [&] {
    give_optimizer(kind, object_of(model)->model.parameters(), settings, setting_count, optimizer);
  });
}

TENON_C_API tenon_status tenon_optimizer_create_for_tensors(const char* kind, tenon_tensor* const* parameters,
                                                            std::size_t parameter_count, const tenon_setting* settings,
                                                            std::size_t setting_count, tenon_optimizer** optimizer) {
  return guarded(__func__, [&] {
    give_optimizer(kind, tensors_of(parameters, parameter_count, "parameters"), settings, setting_count, optimizer);
  });
}

TENON_C_API tenon_status tenon_optimizer_zero_grad(tenon_optimizer* optimizer) {
  return guarded(__func__, [&] { object_of(optimizer)->optimizer.zero_grad(); });
}

TENON_C_API tenon_status tenon_optimizer_clip_grad_norm(tenon_optimizer* optimizer, double max_norm) {
  return guarded(__func__, [&] { clip_grad_norm_(object_of(optimizer)->optimizer.parameters(), max_norm); });
}

TENON_C_API tenon_status tenon_optimizer_step(tenon_optimizer* optimizer) {
  return guarded(__func__, [&] { object_of(optimizer)->optimizer.step(); });
}

TENON_C_API tenon_status tenon_optimizer_set_lr(tenon_optimizer* optimizer, double lr) {
  return guarded(__func__, [&] { object_of(optimizer)->optimizer.set_lr(lr); });
}

TENON_C_API tenon_status tenon_optimizer_step_count(const tenon_optimizer* optimizer, std::int64_t* count) {
  return guarded(__func__, [&] { *required(count, "count") = object_of(optimizer)->optimizer.step_count(); });
}

TENON_C_API tenon_status tenon_checkpoint_save(const char* path, const tenon_model* model,
                                               const tenon_optimizer* optimizer) {
  return guarded(__func__, [&] { save_checkpoint(required(path, "path"), training_state(model, optimizer)); });
}

TENON_C_API tenon_status tenon_checkpoint_load(const char* path, tenon_model* model, tenon_optimizer* optimizer) {
  return guarded(__func__, [&] { load_checkpoint(required(path, "path"), training_state(model, optimizer)); });
}
}

}  // namespace tenon::detail::c_api
