// Trains, fine-tunes and samples GPT-2. README.md says how to use it, and in which order to read the files.

#include "settings.hpp"

namespace gpt2 {
namespace {

LanguageModel model_from(const Flags& flags, const TrainingOptions& training) {
  const auto dropout = non_negative_flag<double>(flags, "dropout");
  if (training.resume) return load_pretrained(training.folder, dropout);
  if (flags.count("model") > 0) return load_pretrained(text_flag(flags, "model"), dropout);

  const Tokenizer bytes = Tokenizer::of_bytes();
  const Model model({.vocab_size = bytes.size(),
                     .n_positions = positive_flag(flags, "context"),
                     .n_embd = positive_flag(flags, "width"),
                     .n_layer = positive_flag(flags, "layers"),
                     .n_head = positive_flag(flags, "heads")},
                    dropout);
  model.initialize();
  return {model, bytes};
}

Windows windows_from(const Flags& flags, const LanguageModel& learner) {
  const Config& config = learner.model.config;
  const std::int64_t context = positive_flag(flags, "context");
  if (flags.count("context") > 0 && context > config.n_positions) {
    throw std::invalid_argument("--context cannot exceed the model's " + std::to_string(config.n_positions) +
                                " positions");
  }
  const Tensor tokens = flags.count("text") > 0 ? tokens_of_text(text_flag(flags, "text"), learner.tokenizer)
                                                : tokens_of_npy(text_flag(flags, "tokens"), config.vocab_size);
  return cut_into_windows(tokens, std::min(context, config.n_positions));
}

void write_logits(const fs::path& path, const Model& model, const Tensor& inputs) {
  const tn::NoGrad no_grad;
  model.eval();
  tn::io::save_npy(path, model(inputs));
}

void learn(const Flags& flags, const LanguageModel& learner, TrainingOptions options) {
  const Windows windows = windows_from(flags, learner);
  options.batch = std::min(options.batch, windows.inputs.size(0));

  std::int64_t parameters = 0;
  for (const Tensor& parameter : learner.model.parameters()) parameters += parameter.numel();
  std::cout << parameters << " parameters; " << windows.inputs.size(0) << " windows of " << windows.inputs.size(1)
            << " tokens, " << options.batch << " a step, in " << tn::to_string(options.autocast.value_or(tn::float32))
            << '\n';

  // A folder that cannot be written should show now, and not after the training.
  if (!options.folder.empty() && !options.resume) start_folder(options.folder, learner, text_flag(flags, "model"));
  if (options.steps > 0) train(learner.model, windows, options, log_flag(flags));
  if (flags.count("logits") > 0) {
    write_logits(text_flag(flags, "logits"), learner.model, windows.inputs.narrow(0, 0, options.batch));
  }
}

void run(const Flags& flags) {
  std::cout << std::unitbuf;  // Progress shows at once in a pipe or a log file too.
  check_combination(flags);
  const tn::DeviceSession session(
      flags["device"].as<std::string>(),
      {.strict = flags["strict"].as<bool>(), .deterministic = flags["deterministic"].as<bool>()});
  const TrainingOptions training = training_flags(flags, session.device());
  const SamplingOptions sampling = sampling_flags(flags);
  // Not on the standard output, which holds nothing but the text when the program only samples.
  std::cerr << "device " << session.device() << ": " << session.reason() << '\n';
  tn::manual_seed(non_negative_flag<int>(flags, "seed"));

  const LanguageModel model = model_from(flags, training);
  if (flags.count("text") + flags.count("tokens") > 0) learn(flags, model, training);
  if (sampling.count > 0) sample(model, sampling, std::cout);
}

}  // namespace
}  // namespace gpt2

int main(int argc, char** argv) {
  const auto text = [] { return cxxopts::value<std::string>(); };
  return run_program(
      "gpt2", "Trains a small byte-level GPT-2 on a text file, or fine-tunes a saved one; then samples from it.",
      {{"text", "Train on this file", text(), "FILE"},
       {"tokens", "Or on these token ids", text(), "FILE.npy"},
       {"model", "Start from this folder of config.json, model.safetensors and vocab.json", text(), "DIR"},
       {"out", "Save the model and a checkpoint here", text(), "DIR"},
       {"resume", "Go on from the checkpoint in --out; give the other flags as before"},
       {"layers", "Of a new model", integer_or(4), "N"},
       {"width", "Of a new model", integer_or(128), "N"},
       {"heads", "Of a new model", integer_or(4), "N"},
       {"context", "Tokens in a window", integer_or(128), "N"},
       {"batch", "Windows in a step", integer_or(8), "N"},
       {"steps", "The length of the whole run", text_or("1000"), "N"},
       {"stop-at", "Stop after this step, to resume later", cxxopts::value<int>(), "N"},
       {"lr", "The peak learning rate (default: 1e-3, or 1e-4 with --model)", text(), "X"},
       {"warmup", "Steps up to the peak (default: a twentieth of all)", cxxopts::value<int>(), "N"},
       {"weight-decay", "Of the matrices", text_or("0.1"), "X"},
       {"lora", "Train only adapters of this rank", cxxopts::value<int>(), "N"},
       {"dropout", "While training", text_or("0"), "P"},
       {"in-order", "Do not shuffle the windows"},
       {"precision", "float32, bfloat16, or auto for bfloat16 on a GPU", text_or("auto"), "NAME"},
       {"log-every", "Steps between reports", integer_or(50), "N"},
       log_option(),
       {"save-every", "Steps between saves", integer_or(500), "N"},
       {"logits", "At the end, write the float32 logits of the first windows", text(), "FILE.npy"},
       {"prompt", "The text to continue (default: a line break)", text(), "TEXT"},
       {"sample", "Tokens to sample", text_or("200"), "N"},
       {"temperature", "0 always takes the likeliest token", text_or("0.8"), "X"},
       {"top-k", "Sample among this many tokens", integer_or(40), "N"},
       {"seed", "For weights, shuffling and sampling", text_or("0"), "N"},
       device_option(),
       {"deterministic", "Repeat bit for bit on a GPU too"},
       strict_option()},
      {argv, argv + argc}, gpt2::run);
}
