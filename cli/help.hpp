#pragma once

// What --help prints below the options.

namespace ferry::cli {

constexpr const char* general_help = R"(Examples:
  ferry train pets/ --out run    Learn from a subfolder of pictures for each class
  ferry predict run photo.jpg    Apply what that saved
  ferry generate MODEL           Chat with a language model, by its name on Hugging Face
  ferry run model.onnx           Describe an ONNX model; with --input, run it
  ferry doctor                   See which devices work here, and why others do not
  ferry train --help             A command's own options and examples

Environment:
  FERRY_DEVICE         The device that --device auto means
  FERRY_DISABLE        Extensions not to load, as in cudnn,cublas
  FERRY_QUIET          1 silences warnings
  FERRY_CACHE_DIR      Where kernels and tuning are kept; by default ~/.cache/ferry
  FERRY_CUDNN_DIR      Use only the cuDNN in this folder
  FERRY_LIBRARY_PATH   The only folders to search for NVIDIA's libraries
  FERRY_LOG            compile says why each plan is made; graph prints its operations;
                       select, each choice of kernel; ranks, what ranks exchange
  FERRY_FIND_NAN       1 makes the first operation that gives NaN an error
  FERRY_TUNE_SECONDS   The most that a process spends on tuning; by default 60
  FERRY_PROBE_TIMEOUT  Seconds that a vendor's library may take to start
  FERRY_RANK_TIMEOUT   Seconds that a rank may be silent before its job is ended
  FERRY_STALL_TIMEOUT  Seconds that ranks may take to connect, or to finish an exchange
  OMP_NUM_THREADS      The CPU's threads
  HF_HOME, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE   As for Hugging Face's own tools

The exit status is 0 on success, 1 on a failure and 2 on bad usage.
)";

constexpr const char* train_examples = R"(  ferry train
  ferry train pets/ --out run
  ferry train homes.csv --label price
  ferry train pets/ --model resnet18 --weights model.safetensors --augment crop,flip
  ferry train --resume --out run --epochs 50
  ferry train chats.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct --lora 8 --out tuned
  mpirun -n 2 ferry train pets/
)";

constexpr const char* evaluate_examples = R"(  ferry evaluate run more_pets/
  ferry evaluate run sold_since.csv --json
  ferry evaluate distilbert/distilgpt2 story.txt --quantize q8
)";

constexpr const char* predict_examples = R"(  ferry predict run photo.jpg more_photos/ --top 3
  ferry predict run new_homes.csv --json
)";

constexpr const char* generate_examples =
    R"(  ferry generate HuggingFaceTB/SmolLM2-135M-Instruct
  ferry generate tuned/ "Name three rivers." --quantize q8 --temperature 0
  ferry generate distilbert/distilgpt2 --raw --max-tokens 40 < beginning.txt
)";

constexpr const char* embed_examples =
    R"(  ferry embed sentence-transformers/all-MiniLM-L6-v2 "A ferry" "A boat" --json
  ferry embed sentence-transformers/all-MiniLM-L6-v2 --file titles.txt --out titles.npy
)";

constexpr const char* run_examples = R"(  ferry run model.onnx
  ferry run model.onnx --input x=batch.npy --out outputs.npz
  ferry run model.onnx --input x=batch.npy --time
)";

constexpr const char* doctor_examples = R"(  ferry doctor
  ferry doctor --require cuda,cudnn
)";

constexpr const char* time_examples = R"(  ferry time convnet-train
  ferry time resnet50-train --batch 16 --profile
  ferry time llama1b-decode --quantize q4
)";

}  // namespace ferry::cli
