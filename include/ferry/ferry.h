#pragma once

/* ferry for C, and for any language that can call it. Any thread may call any function.
 *
 * A function that can fail returns a status, and sets its results only if that is FERRY_OK.
 * Text is UTF-8. Tensors are DLPack's, from <dlpack/dlpack.h>. The functions whose names end in
 * `_versioned` take those of DLPack 1, and the others its older kind. */

#include <stddef.h>
#include <stdint.h>

/* As in export.hpp, so that this header needs no other. Only ferry's own build depends on it. */
#if defined(__cplusplus) && __cplusplus >= 202002L
#define FERRY_EXPORT [[gnu::visibility("default")]]
#else
#define FERRY_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensor;
struct DLManagedTensorVersioned;

/** Later releases may add more. */
typedef enum ferry_status {
  FERRY_OK = 0,
  FERRY_ERROR = 1,        /**< Any that is not one of the following, such as a null pointer. */
  FERRY_SHAPE_ERROR = 2,  /**< Sizes, axes or element types that do not fit together. */
  FERRY_DEVICE_ERROR = 3, /**< A device that is missing, unusable or failing. */
  FERRY_MEMORY_ERROR = 4, /**< A device's or the host's memory is full. */
  FERRY_FILE_ERROR = 5    /**< A file that cannot be read, or does not hold what it should. */
} ferry_status;

/** Why this thread's latest failure happened, and what to do. It lasts until the next one. */
FERRY_EXPORT const char* ferry_error_message(void);

/** As "0.2.0". */
FERRY_EXPORT const char* ferry_version(void);

/* The machine. Names last for good. */

/** The number of usable devices. */
FERRY_EXPORT ferry_status ferry_device_count(size_t* count);
/** "cpu", which is first, "cuda:0", "vulkan:0" or "opencl:0". */
FERRY_EXPORT ferry_status ferry_device_name(size_t index, const char** name);
/** The one that FERRY_DEVICE names; else a GPU of CUDA, Vulkan or OpenCL, else the CPU. */
FERRY_EXPORT ferry_status ferry_default_device(const char** name);
/** What `ferry doctor` prints. It lasts until this thread asks for another report. */
FERRY_EXPORT ferry_status ferry_doctor_report(const char** text);
/** Likewise for `ferry doctor --json`. */
FERRY_EXPORT ferry_status ferry_doctor_report_json(const char** json);

/* Settings for the whole process, as in settings.hpp. A null folder or handler undoes its own. */

typedef void (*ferry_warning_handler)(const char* warning, void* context);

FERRY_EXPORT ferry_status ferry_set_allow_tf32(int allow);
FERRY_EXPORT ferry_status ferry_set_deterministic(int deterministic);
FERRY_EXPORT ferry_status ferry_set_workspace_limit(int64_t bytes);
FERRY_EXPORT ferry_status ferry_set_find_nan(int find);
FERRY_EXPORT ferry_status ferry_set_threads(int count);
FERRY_EXPORT ferry_status ferry_set_cache_folder(const char* folder);
FERRY_EXPORT ferry_status ferry_set_warning_handler(ferry_warning_handler handler, void* context);

/** If it returns anything but 0, the call that asked fails with FERRY_ERROR. */
typedef int (*ferry_interrupt_check)(void* context);

/** For the calling thread alone, whose long calls then ask `check` between their steps: those of a
 * download, of loading a language model, of compiling and tuning, of a generation and of an ONNX
 * Loop, and the batches of embeddings and predictions. The model stays usable. While the thread
 * compiles or tunes, `check` cannot load or run a model. Null undoes it. */
FERRY_EXPORT void ferry_set_interrupt_check(ferry_interrupt_check check, void* context);

/* Models. */

typedef struct ferry_model ferry_model;

/** Loads what `ferry train` saved, if `path` is a folder or ends in ".safetensors", and else an
 * ONNX file. `device` is a device's name, or "auto" or null for the default one. */
FERRY_EXPORT ferry_status ferry_model_load(const char* path, const char* device,
                                           ferry_model** model);
/** The same, with a JSON object of options, or null: `device`, and for an ONNX file `dtype` and
 * `outputs`. docs/c-api.md describes them. */
FERRY_EXPORT ferry_status ferry_model_load_with(const char* path, const char* options,
                                                ferry_model** model);
/** Outputs that it gave stay valid. Null is ignored. */
FERRY_EXPORT void ferry_model_free(ferry_model* model);

/** These two give 0 for null. */
FERRY_EXPORT size_t ferry_model_input_count(const ferry_model* model);
FERRY_EXPORT size_t ferry_model_output_count(const ferry_model* model);
/** A JSON object with `device`; `inputs`, `optional_inputs` and `outputs`, each a list of `name`,
 * `dtype` and `shape`; and a trained model's `classes`, and its table's `columns` and `encodings`.
 * It lasts as long as the model. */
FERRY_EXPORT ferry_status ferry_model_describe(const ferry_model* model, const char** json);

/** Runs the model, and waits for it. Threads may run one model at the same time.
 *
 * The inputs are on the CPU or on CUDA, with any strides, and all writes to them have finished.
 * They stay the caller's: ferry reads only their `dl_tensor`, and only during the call. That is
 * their first member, so a pointer to any DLTensor may be cast.
 *
 * It gives the first `output_count` outputs. They are new, row-major, and on the first input's
 * device. The caller may write to them, and calls each one's `deleter` once all its work on that
 * one has finished. */
FERRY_EXPORT ferry_status ferry_model_run(const ferry_model* model,
                                          const struct DLManagedTensor* const* inputs,
                                          size_t input_count, struct DLManagedTensor** outputs,
                                          size_t output_count);
/** The same, with the inputs in any order, optional ones among them, and just the named outputs. */
FERRY_EXPORT ferry_status ferry_model_run_named(const ferry_model* model,
                                                const char* const* input_names,
                                                const struct DLManagedTensor* const* inputs,
                                                size_t input_count, const char* const* output_names,
                                                struct DLManagedTensor** outputs,
                                                size_t output_count);
/** The same for DLPack 1's tensors, which may be read-only, and with no need to wait for CUDA.
 *
 * `stream` is the CUstream or cudaStream_t on which the caller wrote the inputs and will use the
 * outputs; null is the legacy default stream. ferry reads the inputs after what is queued there
 * now. An output may be deleted as soon as its last use is queued there, so the stream must outlive
 * the outputs. They are complete when the call returns.
 *
 * The inputs that are on CUDA share one device, and the outputs are there too. If there are none,
 * the outputs are on the CPU and `stream` is ignored. */
FERRY_EXPORT ferry_status ferry_model_run_versioned(
    const ferry_model* model, const char* const* input_names,
    const struct DLManagedTensorVersioned* const* inputs, size_t input_count,
    const char* const* output_names, struct DLManagedTensorVersioned** outputs, size_t output_count,
    void* stream);
/** Applies what `ferry train` saved to pictures, folders, arrays and tables. `json` is the list of
 * `predictions` that `ferry predict --json` prints, with `top` classes each unless that is 0. It
 * lasts until this thread predicts again. If any input has no prediction, it fails and names all
 * such. */
FERRY_EXPORT ferry_status ferry_model_predict(const ferry_model* model, const char* const* paths,
                                              size_t count, size_t top, const char** json);
/** Makes the model's runs that are under way fail, at the next step of an ONNX Loop. A signal
 * handler may call it. Null is ignored. */
FERRY_EXPORT void ferry_model_interrupt(const ferry_model* model);

/* Language models. Options are JSON objects, whose members docs/language.md lists. */

typedef struct ferry_language_model ferry_language_model;

/** From a folder, or by its name on Hugging Face's hub. `options` may be null. */
FERRY_EXPORT ferry_status ferry_language_model_load(const char* folder_or_name, const char* options,
                                                    ferry_language_model** model);
/** Null is ignored. */
FERRY_EXPORT void ferry_language_model_free(ferry_language_model* model);
/** A JSON object with `device`, `dtype`, `context_length` and `vocabulary_size`. It lasts as long
 * as the model. */
FERRY_EXPORT ferry_status ferry_language_model_describe(const ferry_language_model* model,
                                                        const char** json);

/** Gets each prompt's text as it comes, in whole characters, and no text before each step. If it
 * returns anything but 0, the generation ends with what it has. */
typedef int (*ferry_text_handler)(size_t prompt, const char* text, size_t bytes, void* context);

/** `request` has a `prompt`, `messages` or `prompts`, and options. `result` is what
 * `ferry generate --json` prints, or for `prompts` a list of those. It lasts until this thread
 * generates again. `handler` may be null. */
FERRY_EXPORT ferry_status ferry_generate(const ferry_language_model* model, const char* request,
                                         ferry_text_handler handler, void* context,
                                         const char** result);
/** Gives f32 [count, features] on the CPU. The caller calls its `deleter`. */
FERRY_EXPORT ferry_status ferry_embed(const ferry_language_model* model, const char* const* texts,
                                      size_t count, struct DLManagedTensor** embeddings);
FERRY_EXPORT ferry_status ferry_embed_versioned(const ferry_language_model* model,
                                                const char* const* texts, size_t count,
                                                struct DLManagedTensorVersioned** embeddings);

#ifdef __cplusplus
}
#endif
