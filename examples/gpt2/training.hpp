#pragma once

// The training loop: AdamW with warm-up and cosine decay, in one compiled step.

#include "corpus.hpp"

#include <chrono>
#include <iomanip>
#include <iostream>

namespace gpt2 {

struct TrainingOptions {
  int steps;    ///< The length of the schedule.
  int stop_at;  ///< Where this run ends.
  int warmup;
  double lr;
  double weight_decay;
  int lora_rank;  ///< 0 trains all weights.
  std::int64_t batch;
  bool shuffle;
  std::optional<tn::DType> autocast;
  int log_every;
  int save_every;
  fs::path folder;  ///< Where to save, or empty.
  bool resume;
};

/// Weight decay is for the matrices, not for biases and norms.
inline tn::optim::AdamW make_optimizer(const nn::Module& model, const TrainingOptions& options) {
  tn::TensorList matrices;
  tn::TensorList vectors;
  for (const Tensor& parameter : model.parameters()) (parameter.dim() == 2 ? matrices : vectors).push_back(parameter);
  return tn::optim::AdamW({{.params = matrices}, {.params = vectors, .weight_decay = 0}},
                          {.lr = options.lr, .beta2 = 0.95, .weight_decay = options.weight_decay});
}

/// Gathers losses on the device, since reading each one would make the host wait at every step.
class Progress {
 public:
  void add(const Tensor& loss, std::int64_t tokens) {
    losses_.push_back(loss);
    tokens_ += tokens;
  }

  /// Prints the mean since the last report.
  void report(std::int64_t step, std::int64_t steps, const std::optional<tn::SummaryWriter>& log) const {
    const auto loss = tn::stack(losses_).mean().item<double>();
    if (!std::isfinite(loss)) {
      throw std::runtime_error("the loss is not finite by step " + std::to_string(step) + "; try a lower --lr");
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    const double speed = static_cast<double>(tokens_) / elapsed.count();
    std::cout << std::fixed << "step " << step << '/' << steps << "  loss " << std::setprecision(6) << loss << "  "
              << std::setprecision(0) << speed << " tokens/s" << '\n';
    if (log) log->add_scalar("train/loss", loss, step);
    if (log) log->add_scalar("train/tokens_per_second", speed, step);
  }

 private:
  std::vector<Tensor> losses_;
  std::int64_t tokens_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

inline void train(const Model& model, const Windows& windows, const TrainingOptions& options,
                  const std::optional<tn::SummaryWriter>& log) {
  const auto lora = options.lora_rank > 0 ? std::optional(Lora(model, options.lora_rank)) : std::nullopt;
  const nn::Module trained = lora ? nn::Module(*lora) : nn::Module(model);
  const tn::optim::AdamW optimizer = make_optimizer(trained, options);
  const tn::optim::ChainedScheduler schedule(optimizer, {tn::optim::CosineAnnealingLR(optimizer, options.steps),
                                                         tn::optim::WarmupLR(optimizer, options.warmup)});
  // It shuffles, batches and uploads in the background.
  const tn::data::DataLoader loader({windows.inputs, windows.targets},
                                    {.batch_size = options.batch, .shuffle = options.shuffle, .drop_last = true});

  // With these and the random state, which comes along, a resumed run goes on as if it had never stopped.
  tn::TrainingState state{.model = model, .optimizer = optimizer, .schedule = schedule, .loader = loader};
  if (lora) state.extra.emplace("lora", trained);
  const fs::path checkpoint = options.folder / "checkpoint.safetensors";
  if (options.resume) {
    tn::load_checkpoint(checkpoint, state);
    std::cout << "resumed after step " << optimizer.step_count() << '\n';
  }

  const auto loss_of = [&](const Tensor& inputs, const Tensor& targets) {
    // The products run in half precision, while the weights and their updates stay in float32.
    const tn::Autocast autocast(options.autocast);
    return tn::cross_entropy(model(inputs).flatten(0, 1), targets.flatten());
  };
  // `compile` fuses the step's launches.
  const auto train_step = tn::compile([&](const Tensor& inputs, const Tensor& targets) {
    Tensor loss = loss_of(inputs, targets);
    loss.backward();
    tn::clip_grad_norm_(trained.parameters(), 1.0);
    optimizer.step();
    schedule.step();
    optimizer.zero_grad();
    return loss;
  });

  model.train();
  Progress progress;
  for (std::int64_t step = optimizer.step_count() + 1; step <= options.stop_at; ++step) {
    const tn::data::Batch batch = loader.next();
    progress.add(train_step(batch[0], batch[1]), batch[0].numel());

    const bool is_last = step == options.stop_at;
    const bool saves = !options.folder.empty() && (is_last || step % options.save_every == 0);
    if (!saves && !is_last && step % options.log_every != 0) continue;
    // The report comes first, so that a run that has diverged does not replace a good checkpoint.
    progress.report(step, options.steps, log);
    if (saves) {
      save_weights(options.folder, model, lora);
      tn::save_checkpoint(checkpoint, state);
      std::cout << "saved " << options.folder.string() << '\n';
    }
    progress = {};
  }
}

}  // namespace gpt2
