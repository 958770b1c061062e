#pragma once

// The workloads on a decoder of Llama 3.2 1B's sizes, with random weights.

#include "ferry/language_model.hpp"
#include "workloads.hpp"

namespace ferry::cli {

/// Reading 2,048 tokens; one token after 512; and a LoRA step of rank 16 on 2,048.
constexpr const char* llama_workloads[] = {"llama1b-prefill", "llama1b-decode", "llama1b-lora"};

LanguageModel llama1b(const Device& device, const std::string& quantize);

std::function<Tensor()> llama_step(const std::string& workload, const LanguageModel& model,
                                   int64_t batch, Running mode, const Ranks& ranks);

}  // namespace ferry::cli
