#pragma once

// What the fragments of code in the docs take for granted. They are compiled, but not linked.

#include <tenon/cuda_handles.hpp>
#include <tenon/tenon.hpp>

#include <filesystem>
#include <iostream>
#include <thread>
#include <vector>

namespace tn = tenon;
namespace nn = tenon::nn;

extern tn::DeviceSession session;
extern nn::Sequential model, other_model;
extern tn::optim::AdamW optimizer;
extern tn::optim::CosineAnnealingLR schedule;
extern tn::data::DataLoader loader;
extern tn::Tensor x, next, images, labels, q, k, v, query, key, value, padding;
extern std::vector<tn::Tensor> parameters, means;
extern std::vector<std::pair<tn::Tensor, tn::Tensor>> batches;
extern std::string path;
extern int steps;

tn::Tensor step(const tn::Tensor& x, const tn::Tensor& labels);
void evaluate(const nn::Sequential& model);
