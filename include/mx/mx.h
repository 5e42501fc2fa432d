/* mx: Mixture-of-Experts inference for embedding. This header is the reference manual.
 *
 * Errors. A call that can fail returns NULL on success, or an mx_error that the caller frees. A
 * call that fails leaves its outputs untouched and every handle usable. The library never aborts,
 * exits, prints, or installs a signal handler, and opens sockets only for several ranks or GPUs.
 *
 * Ownership. Each handle has a _free function, which accepts NULL. Handles may be freed in any
 * order: a session keeps its model alive. Arguments are copied before a call returns. A pointer
 * that a call hands out says how long it lasts.
 *
 * Threads. Models, tokenizers, queues, profiles, buffers and errors may be used by many threads at
 * once. A session is used by one thread at a time: a second gets MX_ERROR_BUSY. An expert map may
 * be read by many threads or changed by one. Do not start a call on a handle that another thread
 * may be freeing. A call needs at most 128 KiB of stack. Until it returns, callbacks included, its
 * thread has the C locale and the default floating-point mode, and pthread_cancel waits.
 *
 * Fork. In a forked child, calls on the parent's models, sessions and queues fail with
 * MX_ERROR_INVALID_ARGUMENT, and freeing them does nothing. Other handles work, and so do new
 * models, unless another thread was loading a model or a plugin at the moment of the fork.
 *
 * Structs. Start from MX_INIT(type), which sets struct_size and zeroes the rest. Zero always means
 * the default, and a NULL options pointer means all defaults. Later versions only append fields.
 *
 * Text is UTF-8. Where text comes with a length it may hold NUL, and a length of -1 means
 * NUL-terminated. Paths and names are NUL-terminated.
 */
#ifndef MX_MX_H
#define MX_MX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define MX_API __attribute__((visibility("default")))
#else
#define MX_API
#endif

/* clang-format off */
#ifdef __cplusplus
#define MX_INIT(type) ([] { type zeroed{}; zeroed.struct_size = sizeof(type); return zeroed; }())
#else
#define MX_INIT(type) {.struct_size = sizeof(type)}
#endif
/* clang-format on */

typedef struct mx_error mx_error;
typedef struct mx_buffer mx_buffer;
typedef struct mx_tokenizer mx_tokenizer;
typedef struct mx_model mx_model;
typedef struct mx_session mx_session;
typedef struct mx_queue mx_queue;
typedef struct mx_expert_map mx_expert_map;
typedef struct mx_profile mx_profile;
struct mx_backend; /* defined in <mx/backend.h> */

/* "major.minor.patch". Static. */
MX_API const char* mx_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum mx_code {
  MX_OK = 0,
  MX_ERROR_INVALID_ARGUMENT = 1,
  MX_ERROR_NOT_FOUND = 2,     /* a missing file, folder or tokenizer */
  MX_ERROR_IO = 3,            /* a file cannot be read or written, or has changed while in use */
  MX_ERROR_BAD_FILE = 4,      /* a file is damaged, or disagrees with another */
  MX_ERROR_UNSUPPORTED = 5,   /* valid, but not something that mx runs */
  MX_ERROR_OUT_OF_MEMORY = 6, /* free something, and try again */
  MX_ERROR_CONTEXT_FULL = 7,
  MX_ERROR_CANCELLED = 8,
  MX_ERROR_TIMED_OUT = 9,
  MX_ERROR_BUSY = 10,    /* the session is in use, or the queue is full */
  MX_ERROR_NUMERIC = 11, /* the model produced NaN or infinity for this session */
  MX_ERROR_DEVICE = 12,  /* a GPU, a plugin's device or another rank failed */
  MX_ERROR_INTERNAL = 13
} mx_code;

/* MX_OK for NULL. */
MX_API mx_code mx_error_code(const mx_error* error);
/* One line of valid UTF-8 that names the cause; "" for NULL. Lasts as long as the error. */
MX_API const char* mx_error_message(const mx_error* error);
MX_API void mx_error_free(mx_error* error);

/* ---- Buffers: results whose size is not known beforehand ------------------------------------- */

/* Aligned for any type, and followed by a NUL. Lasts as long as the buffer. */
MX_API const void* mx_buffer_data(const mx_buffer* buffer);
/* In bytes, without the NUL. */
MX_API int64_t mx_buffer_size(const mx_buffer* buffer);
MX_API void mx_buffer_free(mx_buffer* buffer);

/* Reads a size as people type it: "512M", "1.5G", "8GiB". Units are powers of 1024. */
MX_API mx_error* mx_parse_size(const char* text, int64_t* bytes);

/* ---- Models ---------------------------------------------------------------------------------- */

typedef enum mx_weights {
  MX_WEIGHTS_STORED = 0, /* as in the checkpoint */
  MX_WEIGHTS_Q8 = 1, /* rounded while loading to 8.3 bits; routers, norms and what is no larger stay
                        as stored */
  MX_WEIGHTS_Q4 = 2  /* likewise, to at most 4.5 bits on average */
} mx_weights;

typedef enum mx_kv {
  MX_KV_F16 = 0,
  MX_KV_F32 = 1,
  MX_KV_Q8 = 2 /* a byte for each number, and a scale for each head's key and value */
} mx_kv;

/* Called on the loading thread, with bytes of the checkpoint. Return nonzero to cancel. */
typedef int32_t (*mx_progress_fn)(void* user_data, int64_t done_bytes, int64_t total_bytes);

/* Every rank loads the same model from its own disk, keeps its share of the experts, and serves
 * its own sessions. A map names devices as "rank:1/cpu:0". Loading and mx_set_expert_map are joint:
 * every rank makes the call, with the same map. Ranks trust their network. */
typedef struct mx_rank_options {
  int64_t struct_size;
  int32_t rank;
  /* 0: this and `rank` come from the variables that torchrun, mpirun or Slurm set. */
  int32_t count;
  /* A folder that every rank can write to, where they meet. Default: MX_RENDEZVOUS, or else one
   * under ~/.cache/mx that is named for the launcher's job. */
  const char* rendezvous;
  /* The network interface to listen on, such as "eth0". Default: loopback. */
  const char* network_interface;
  /* How long to wait for a rank to join or to answer. One that does not is lost for good: steps
   * that need any other rank then fail with MX_ERROR_DEVICE. Default: 60,000. */
  int64_t timeout_milliseconds;
} mx_rank_options;

typedef struct mx_model_options {
  int64_t struct_size;
  int32_t weights; /* mx_weights */
  int32_t kv;      /* mx_kv: how the KV cache is kept */
  /* The calling thread counts as one, and each cpu:N gets at least one. Default: one for each
   * physical core that the process may use, within its container's quota. Idle threads sleep. */
  int32_t threads;
  /* The most tokens in one forward pass. Results do not depend on it. An encoder's source that is
   * longer runs by itself, in memory taken for that pass. Default: 512, or 4,096 on a GPU. */
  int32_t max_batch_tokens;
  /* The most tokens in a session. Default and maximum: the checkpoint's, or 16,384 for T5 and
   * Switch. KV memory is taken as a session grows, whatever this says. */
  int64_t context_length;
  /* Bytes of host memory for weights, workspace and every session's KV cache together. If the
   * experts do not fit in it, or in what the machine has available, they stay on disk behind a
   * cache. What still would not fit fails with MX_ERROR_OUT_OF_MEMORY. */
  int64_t memory_limit;
  /* Where experts may live, such as "cpu:0,cpu:1,npu:0=2G". Each cpu:N is a group of threads, and
   * the groups work at the same time; with several groups and several NUMA nodes, cpu:N is pinned
   * to node N modulo their count. cuda:N is an NVIDIA GPU; the first one named also runs the rest
   * of the model, and GPUs are filled with experts first. Among ranks, "cuda" alone is the GPU of
   * the local rank. "auto" is every GPU, or among ranks that one, and cpu:0. Other kinds come from
   * plugins. "=SIZE" caps the memory that a device's experts take. "disk" leaves experts in the
   * checkpoint, behind a cache that its "=SIZE" caps; it is added by itself if the expert map names
   * it or, except among ranks, if memory is short. At most 64. Default: "cpu:0". */
  const char* devices;
  /* Where experts start out; see mx_set_expert_map. */
  const mx_expert_map* expert_map;
  mx_progress_fn progress;
  void* progress_user_data;
  /* How many tokens of one source an encoder's expert serves, in position order. The rest pass on
   * the residual alone. A decoder never drops. Default: the checkpoint's; negative: no limit. */
  int64_t expert_capacity;
  /* Instead, a capacity of ceil(factor x tokens x experts_per_token / experts). An encoder counts
   * each source's tokens. A model with no encoder counts all the tokens of a pass and serves first
   * choices first, so its results then depend on batch mates and chunking. Default: off. */
  double capacity_factor;
  /* Makes this process one of several ranks that share the experts. Default: it works alone. */
  const mx_rank_options* ranks;
  /* Nonzero: make up the weights from config.json alone, for timing. */
  int64_t random_weights;
  /* The most KV memory that is kept for sessions that start with the same tokens. What no session
   * holds gives way when memory is short. Negative: share nothing. Nothing is shared with an
   * encoder or a capacity factor either. Default: 2 GiB, or an eighth of the machine's memory. */
  int64_t prefix_cache_bytes;
  /* Jinja source to use for chat, in place of the model's own format. */
  const char* chat_template;
  /* A PEFT LoRA adapter to merge into the weights as they load: its folder, or a hub name that is
   * in the Hugging Face cache. */
  const char* adapter;
} mx_model_options;

typedef struct mx_model_info {
  int64_t struct_size;
  const char* family;          /* the config's model_type, such as "mixtral"; static */
  const char* instruction_set; /* of the CPU kernels, such as "avx2"; static */
  int64_t layers;              /* an encoder's and its decoder's together */
  int64_t hidden_size;
  int64_t ffn_size; /* of one expert */
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t experts; /* in each sparse layer; 0 for a dense model */
  int64_t experts_per_token;
  int64_t vocabulary_size;
  int64_t context_length;
  int64_t sliding_window; /* 0 if there is none */
  int64_t total_parameters;
  int64_t active_parameters; /* all but the experts that one token does not use */
  int64_t stored_bytes;      /* in the checkpoint */
  /* Memory needed under the options: weights, plus workspace, plus KV for every token held. */
  int64_t weight_bytes;
  int64_t workspace_bytes;
  int64_t kv_bytes_per_token;
  int64_t threads;
  int64_t encoder_layers;  /* 0 for a model with no encoder */
  int64_t sparse_layers;   /* those that have experts */
  int64_t expert_capacity; /* -1 if there is no fixed one */
  int64_t rank;
  int64_t rank_count;
  /* The least memory_limit that loads it on the CPU, with its experts on disk and a short session.
   */
  int64_t minimum_memory_bytes;
} mx_model_info;

/* Loads a GGUF file (the first, if it is split), or a folder in Hugging Face's or Mistral's layout.
 * `path` may also be a ZIP of such a folder made without compression, or "org/name" or
 * "org/name@revision" if that is already in the Hugging Face cache; nothing is downloaded. With no
 * tokenizer that mx runs, the model takes only token ids. The weight files are held open while the
 * model lives, for moving experts and for those on disk. */
MX_API mx_error* mx_model_load(const char* path, const mx_model_options* options, mx_model** model);

/* Loads a GGUF file or such a ZIP from `length` bytes at `offset` in an open file, as an Android
 * package holds an asset. The descriptor stays the caller's, who may close it at once; its position
 * is not moved. */
MX_API mx_error* mx_model_load_descriptor(int32_t descriptor, int64_t offset, int64_t length,
                                          const mx_model_options* options, mx_model** model);

/* Describes what mx_model_load would load, from headers alone. config.json by itself is enough. */
MX_API mx_error* mx_model_inspect(const char* path, const mx_model_options* options,
                                  mx_model_info* info);

MX_API mx_error* mx_model_get_info(const mx_model* model, mx_model_info* info);

typedef struct mx_model_usage {
  int64_t struct_size;
  int64_t sessions;
  int64_t kv_bytes;           /* of sessions and the prefix cache; a shared page counts once */
  int64_t prefix_cache_bytes; /* the part of that which later sessions can reuse */
} mx_model_usage;

MX_API mx_error* mx_model_get_usage(const mx_model* model, mx_model_usage* usage);

/* Serves this rank's experts until every rank has made this call. A rank that frees its model
 * sooner fails the others' steps. Returns at once in a process that works alone. */
MX_API mx_error* mx_model_wait_for_ranks(mx_model* model);

/* The memory goes back when the model's last session and queue have been freed too. */
MX_API void mx_model_free(mx_model* model);

typedef struct mx_quantize_options {
  int64_t struct_size;
  /* "Q4_K_M" (the default), "Q5_K_M", "Q6_K", "Q8_0", "Q4_0", "F16", "BF16" or "F32". */
  const char* type;
  int64_t threads; /* as in mx_model_options */
  mx_progress_fn progress;
  void* progress_user_data;
} mx_quantize_options;

/* Writes whatever mx_model_load takes as one standard GGUF file, with its tokenizer and chat
 * template. It holds a small part of one tensor at a time. Writing is atomic. */
MX_API mx_error* mx_quantize(const char* path, const char* output_path,
                             const mx_quantize_options* options);

/* ---- Tokenizers ------------------------------------------------------------------------------ */

typedef enum mx_text_flags {
  /* Turn the names of control tokens, such as "[INST]", into those tokens. Without it they stay
   * text, as what a user typed should. */
  MX_TEXT_PARSE_CONTROL = 1,
  /* Put BOS in front, unless the text starts with it. */
  MX_TEXT_ADD_BOS = 2,
  /* Do not, even where mx_session_append_text would. */
  MX_TEXT_NO_BOS = 4
} mx_text_flags;

/* `path` is a tokenizer.json, a SentencePiece model, a GGUF vocabulary, or whatever mx_model_load
 * takes. Where a folder has both files, tokenizer.model wins for Mistral and Mixtral, and
 * tokenizer.json for the rest. */
MX_API mx_error* mx_tokenizer_load(const char* path, mx_tokenizer** tokenizer);

/* A new handle to the model's tokenizer, for the caller to free. */
MX_API mx_error* mx_model_get_tokenizer(const mx_model* model, mx_tokenizer** tokenizer);

/* Gives a buffer of int32_t ids. Adds no BOS unless asked. The text is at most 256 MiB. */
MX_API mx_error* mx_tokenizer_encode(const mx_tokenizer* tokenizer, const char* text,
                                     int64_t length, uint32_t flags, mx_buffer** ids);

/* Gives the ids that mx_session_set_chat would put in a session, as a buffer of int32_t. */
MX_API mx_error* mx_tokenizer_encode_chat(const mx_tokenizer* tokenizer, const char* text,
                                          int64_t length, mx_buffer** ids);

/* Gives a buffer of valid UTF-8. Control tokens have no text, nor have the ids that pad a model's
 * vocabulary, which only its own tokenizer handle accepts. Bytes that form no character become
 * U+FFFD. */
MX_API mx_error* mx_tokenizer_decode(const mx_tokenizer* tokenizer, const int32_t* ids,
                                     int64_t count, mx_buffer** text);

MX_API void mx_tokenizer_free(mx_tokenizer* tokenizer);

/* ---- Sessions --------------------------------------------------------------------------------
 *
 * A session is one sequence of tokens. Steps that are pending at the same time, from any threads
 * and queues, run as one batch. On CPU devices and one kind of processor, a session's logits are
 * the same to the bit whatever the thread count, batch mates, chunking, prefix reuse and expert
 * map. A long prompt runs in chunks, between which other sessions stream. A step that finds no
 * memory for its KV cache fails alone, with MX_ERROR_OUT_OF_MEMORY, and can be tried again.
 *
 * With an encoder-decoder (T5, Switch), what is appended first is the encoder's source. The first
 * step, evaluation or score ends it, and the decoder's tokens follow it in the same sequence.
 * Rewinding into the source opens it again. */

typedef struct mx_string {
  const char* data;
  int64_t length;
} mx_string;

/* How tokens are chosen, and when an answer ends. An answer starts after new input or a finish.
 * Zero means what the checkpoint's generation_config.json says, which is greedy unless it sets
 * do_sample; a stage that it does not mention is off. Stages apply in this order: bias, penalties,
 * schema, temperature, top-k, top-p, min-p. */
typedef struct mx_sampling {
  int64_t struct_size;
  /* Nonzero: always take the best token. Use this for "temperature 0". */
  int32_t greedy;
  /* Turning on any of these four makes sampling random, at temperature 1 if none is known. */
  float temperature;
  int32_t top_k; /* negative: off */
  float top_p;   /* 1: off */
  float min_p;   /* a share of the best token's probability; negative: off */
  /* Divides the positive logits, and multiplies the negative, of tokens in the session. 1: off. */
  float repetition_penalty;
  /* Subtracted from the logit of a token in this answer: once, and for each time it occurs. */
  float presence_penalty;
  float frequency_penalty;
  /* The same seed gives the same draws. With 0 they are unpredictable, unless `seeded` is set. */
  int64_t seed;
  int32_t seeded;
  /* Nonzero: the checkpoint's end-of-sequence tokens do not end an answer, unless it is a reply. */
  int32_t ignore_eos;
  /* In one answer; negative: no limit. Where the checkpoint has none, T5 and Switch take 512. */
  int64_t max_tokens;
  /* Added to these tokens' logits. -INFINITY forbids a token. */
  const int32_t* bias_tokens;
  const float* bias_values;
  int64_t bias_count;
  const int32_t* stop_tokens; /* besides the checkpoint's */
  int64_t stop_token_count;
  const mx_string* stop_strings; /* at most 256, of up to 4096 bytes */
  int64_t stop_string_count;
  /* A JSON Schema, NUL-terminated. Each answer is then one value that fits it, unless a limit or a
   * stop string cuts it short. A keyword that is not enforced is refused by name. */
  const char* json_schema;
} mx_sampling;

typedef struct mx_session_options {
  int64_t struct_size;
  const mx_sampling* sampling;
  /* Handed back with the session's completions. */
  void* user_data;
  /* Nonzero: keep each token's experts and weights, for mx_session_get_trace. */
  int64_t trace_routing;
  /* Sessions reuse the prefixes only of those with the same tenant, so that the time a step takes
   * tells one nothing of another's prompts. At most 256 bytes. A session that traces reuses none.
   */
  const char* tenant;
} mx_session_options;

typedef enum mx_finish {
  MX_FINISH_NONE = 0,
  MX_FINISH_STOP_TOKEN = 1,  /* the token joins the session, but gives no text */
  MX_FINISH_STOP_STRING = 2, /* the text ends just before the string */
  MX_FINISH_MAX_TOKENS = 3,
  MX_FINISH_CONTEXT_FULL = 4,
  MX_FINISH_TOOL_CALLS = 5,   /* a reply has ended, and calls tools; see mx_session_get_reply */
  MX_FINISH_JSON_COMPLETE = 6 /* the schema allows nothing more */
} mx_finish;

typedef struct mx_token {
  int64_t struct_size;
  int32_t id;
  float logprob; /* under the model itself, before any sampling stage */
  /* Whole characters, NUL-terminated, and empty while a character or a possible stop string is
   * unfinished. Lasts until the session's next step, or until it is freed. */
  const char* text;
  int64_t text_length;
  int64_t finish; /* mx_finish; stepping on after a finish starts another answer */
  /* In a chat reply, `text` is the content alone, and this is the reasoning, in the same form. */
  const char* reasoning;
  int64_t reasoning_length;
} mx_token;

typedef struct mx_session_info {
  int64_t struct_size;
  int64_t tokens;
  int64_t answer_tokens; /* the last ones, which steps have chosen */
  int64_t reused_tokens; /* that came from the prefix cache instead of being run */
} mx_session_info;

MX_API mx_error* mx_session_create(mx_model* model, const mx_session_options* options,
                                   mx_session** session);

/* A new session in the same state, with the same tenant and timeout. The two share KV memory until
 * they differ. With a seed they make the same random draws; without one, each makes its own. */
MX_API mx_error* mx_session_fork(mx_session* session, void* user_data, mx_session** fork);

/* Writes the tokens, the KV cache, the sampling settings and the state of the answer. Writing is
 * atomic. */
MX_API mx_error* mx_session_save(mx_session* session, const char* path);

/* Replaces all of those with a saved session's, which then goes on as it would have. Refuses a file
 * that is cut or altered, from a later version, or from another model, mx_weights or mx_kv. */
MX_API mx_error* mx_session_restore(mx_session* session, const char* path);

MX_API mx_error* mx_session_get_info(mx_session* session, mx_session_info* info);

/* Cancels a step that is running or queued; a queue then never reports it. */
MX_API void mx_session_free(mx_session* session);

/* Replaces all sampling settings, and starts the random draws anew. Another schema ends an answer
 * that has begun. */
MX_API mx_error* mx_session_set_sampling(mx_session* session, const mx_sampling* sampling);

/* Gives each later step, evaluation and score a deadline, counted from its start, after which it
 * fails as if cancelled but with MX_ERROR_TIMED_OUT. 0 removes it. */
MX_API mx_error* mx_session_set_timeout(mx_session* session, int64_t milliseconds);

/* Adds input, which the next step runs. All of it is added, or none. An empty session gets BOS
 * first if the tokenizer's sequences start with one. Text that follows other text goes straight
 * on, with no space put in between. New input ends the answer, and any text that it was holding
 * back is dropped. */
MX_API mx_error* mx_session_append_text(mx_session* session, const char* text, int64_t length,
                                        uint32_t flags);
MX_API mx_error* mx_session_append_ids(mx_session* session, const int32_t* ids, int64_t count);

/* Replaces the session's tokens with a conversation, in the model's chat format. The steps that
 * follow give the reply, up to its finish. Tokens that stay the same are not run again, so give the
 * whole conversation at each turn.
 *
 * `text` is JSON in the OpenAI shape: a list of messages, or an object with "messages" and any of
 * "tools", "tool_choice", "parallel_tool_calls", "response_format", "add_generation_prompt" and
 * "chat_template_kwargs". Other members are ignored: sampling is set by mx_sampling. A call that
 * "tool_choice" demands fits its tool's schema. Otherwise "response_format", or else the sampling's
 * schema, holds for the whole reply. What the messages say never becomes a control token. */
MX_API mx_error* mx_session_set_chat(mx_session* session, const char* text, int64_t length);

/* Gives the reply so far as JSON that can join the next request's messages: "role", "content" and,
 * if there are any, "reasoning_content" and "tool_calls". Other input, or a step after the finish,
 * ends the reply. */
MX_API mx_error* mx_session_get_reply(mx_session* session, mx_buffer** message);

/* Ends an encoder's source now, so that what is appended next goes to the decoder. Adds EOS if the
 * source ends in text, and then the decoder's first token: `first_id`, or the checkpoint's own if
 * that is negative. */
MX_API mx_error* mx_session_end_source(mx_session* session, int32_t first_id);

typedef enum mx_pooling { MX_POOLING_MEAN = 0, MX_POOLING_NONE = 1 } mx_pooling;

/* Runs the encoder on the source, with EOS if it ends in text, and leaves the session as it is.
 * Gives a buffer of hidden_size floats: the output's mean, or that many for each token. `pooling`
 * is an mx_pooling. */
MX_API mx_error* mx_session_embed(mx_session* session, int32_t pooling, mx_buffer** values);

/* Runs the pending input, chooses the next token and appends it. Blocks. After a failure the
 * session holds the same tokens as before, and the step can be tried again. */
MX_API mx_error* mx_session_step(mx_session* session, mx_token* token);

/* Runs the pending input and chooses nothing: for reading logits, or preparing a prompt. */
MX_API mx_error* mx_session_evaluate(mx_session* session);

/* Appends `ids`, and writes to logprobs[i] the log-probability of ids[i] after all that precedes
 * it. The session must not be empty. */
MX_API mx_error* mx_session_score(mx_session* session, const int32_t* ids, int64_t count,
                                  float* logprobs);

/* The model's logits from the last step (the ones its token was chosen from), evaluation or score.
 * They last until the next of those, which overwrites them in place, a rewind to before them, or
 * the session's end. */
MX_API mx_error* mx_session_get_logits(mx_session* session, const float** logits, int64_t* count);

/* The `count` likeliest tokens under those logits, best first. `count` is at most the vocabulary
 * size. */
MX_API mx_error* mx_session_get_top_logprobs(mx_session* session, int64_t count, int32_t* ids,
                                             float* logprobs);

/* Every token so far. They last until the session next changes. */
MX_API mx_error* mx_session_get_tokens(mx_session* session, const int32_t** ids, int64_t* count);

/* Keeps the first `length` tokens. If that is within the last answer, the answer goes on from
 * there. If a sliding window has already freed what they need, the next step computes it again. */
MX_API mx_error* mx_session_rewind(mx_session* session, int64_t length);

/* Safe from any thread, at any time. The step, evaluation or score in progress, or else the next
 * one, fails with MX_ERROR_CANCELLED within about one layer's time. Appending or rewinding forgets
 * a cancel that nothing has taken. */
MX_API void mx_session_cancel(mx_session* session);

/* The experts that the token at `position` was routed to, best first, and their weights: `count`
 * of each, which must be sparse_layers x experts_per_token. A dropped choice has weight 0, and a
 * layer of the other stack has expert -1. Needs trace_routing, and a token that has been run: the
 * one that a step has just chosen has not. */
MX_API mx_error* mx_session_get_trace(mx_session* session, int64_t position, int64_t count,
                                      int32_t* experts, float* weights);

/* ---- Queues: steps without a thread for each ------------------------------------------------- */

typedef struct mx_completion {
  int64_t struct_size;
  mx_session* session; /* NULL if no step was handed back */
  void* user_data;     /* from the session's options */
  mx_error* error;     /* NULL, or why this step failed; the caller frees it */
} mx_completion;

/* `capacity` bounds the steps submitted and not yet handed back. Default 1024, at most 65536. */
MX_API mx_error* mx_queue_create(mx_model* model, int64_t capacity, mx_queue** queue);

/* Starts one step of each session without blocking: all of them, or none. Each session is busy
 * until mx_queue_wait hands its step back. */
MX_API mx_error* mx_queue_submit(mx_queue* queue, mx_session* const* sessions, int64_t count);

/* Hands back one finished step, and fills `token` if it succeeded. Waits up to `milliseconds`, or
 * without limit if that is negative, but not at all if no step is outstanding. The session is the
 * caller's again: if other threads may free it, its completion needs the same care as its handle.
 */
MX_API mx_error* mx_queue_wait(mx_queue* queue, int64_t milliseconds, mx_completion* completion,
                               mx_token* token);

/* Abandons the outstanding steps, and returns once their sessions can be used again. */
MX_API void mx_queue_free(mx_queue* queue);

/* ---- Devices and plugins --------------------------------------------------------------------- */

typedef struct mx_device_info {
  int64_t struct_size;
  char name[48]; /* "cpu:0" */
  char kind[32]; /* "cpu", or a plugin's */
  int64_t memory_bytes;
  double speed; /* as the device states it, in CPU threads' worth */
  /* The rest is 0 for a device that is not a model's. */
  int64_t experts; /* that it holds now, in all layers */
  int64_t used_bytes;
} mx_device_info;

/* A model's devices or, for a NULL model, those that could be named: one cpu:N for each NUMA node,
 * the GPUs, and those of every registered plugin. */
MX_API mx_error* mx_device_count(const mx_model* model, int64_t* count);
MX_API mx_error* mx_device_get_info(const mx_model* model, int64_t index, mx_device_info* info);

/* Makes a plugin's kind of device known to the whole process, from a table that must stay valid,
 * or from a shared library, which stays loaded. Registering the same one again does nothing.
 * `kind` may be NULL; it is given the plugin's own static string. */
MX_API mx_error* mx_backend_register(const struct mx_backend* backend);
MX_API mx_error* mx_backend_load(const char* path, const char** kind);

/* Runs the conformance suite on a device, such as "npu:0", with `weights` as an mx_weights. Gives
 * a line of text for each check, and how many failed. */
MX_API mx_error* mx_backend_check(const char* device, int32_t weights, mx_buffer** report,
                                  int64_t* failures);

/* ---- Expert maps -----------------------------------------------------------------------------
 *
 * A map is a list of placements. A later one overrides an earlier one, and an expert that none
 * names has its default place: dealt out by speed, GPUs first, while the devices have room. Layers
 * are numbered from 0, an encoder's before its decoder's, dense ones included.
 *
 *   {"placements": [{"experts": [0, 1], "devices": ["cpu:0"]},
 *                   {"layers": [5], "experts": [2], "devices": ["cpu:0", "cpu:1"]}]} */

typedef enum mx_format { MX_FORMAT_BINARY = 0, MX_FORMAT_JSON = 1 } mx_format;

MX_API mx_error* mx_expert_map_create(mx_expert_map** map);

/* Adds a placement. NULL for `layers` or `experts` means all. `devices` is a comma-separated list;
 * with several, each holds a replica and they share the expert's rows. */
MX_API mx_error* mx_expert_map_place(mx_expert_map* map, const int32_t* layers, int64_t layer_count,
                                     const int32_t* experts, int64_t expert_count,
                                     const char* devices);

/* Gives the comma-separated devices that the map names for one expert; "" if it names none. */
MX_API mx_error* mx_expert_map_lookup(const mx_expert_map* map, int32_t layer, int32_t expert,
                                      mx_buffer** devices);

/* Maps are Protocol Buffers messages of at most 128 MiB. Reading takes either mx_format. Writing
 * is atomic, and uses JSON if the path ends in ".json". */
MX_API mx_error* mx_expert_map_parse(const void* data, int64_t size, mx_expert_map** map);
MX_API mx_error* mx_expert_map_read(const char* path, mx_expert_map** map);
MX_API mx_error* mx_expert_map_serialize(const mx_expert_map* map, int32_t format,
                                         mx_buffer** bytes);
MX_API mx_error* mx_expert_map_write(const mx_expert_map* map, const char* path);
MX_API void mx_expert_map_free(mx_expert_map* map);

/* Moves experts to where `map` says, or to their default places for NULL. Other threads go on
 * generating: the calling thread loads the copies that are new, the map changes between two
 * passes, and the old copies are then freed. If it fails, the old map stands. Calls on one model
 * take turns.
 *
 * Where a plugin's device has no room for its old and new experts together, the old ones first move
 * to another device. A failure after that brings them back; only if that fails too do they stay
 * away, and the error says so. */
MX_API mx_error* mx_set_expert_map(mx_model* model, const mx_expert_map* map);

/* A new map that names where every expert is now. */
MX_API mx_error* mx_get_expert_map(const mx_model* model, mx_expert_map** map);

/* ---- Routing statistics ----------------------------------------------------------------------
 *
 * A model always counts how its tokens are routed. A profile is a fixed copy of the counts, with
 * the devices and the map of that moment. A token that is run again counts again, and one from the
 * prefix cache does not. */

typedef struct mx_profile_info {
  int64_t struct_size;
  int64_t layers; /* the sparse ones */
  int64_t experts;
  int64_t experts_per_token;
  int64_t devices;
} mx_profile_info;

typedef struct mx_layer_statistics {
  int64_t struct_size;
  int64_t tokens;
  int64_t dropped; /* choices over an expert's capacity */
  /* N x the sum of f_i x P_i, for N experts with shares f_i of the choices and mean probabilities
   * P_i. It is 1 when routing is even, and 0 before any token. */
  double balance;
  /* One value for each expert. They last as long as the profile. */
  const int64_t* expert_tokens;
  const double* mean_probabilities;
  int64_t layer; /* its number in the model, and in expert maps */
} mx_layer_statistics;

typedef struct mx_device_statistics {
  int64_t struct_size;
  const char* name; /* lasts as long as the profile */
  /* A row is one token through one expert. The last layer runs only rows that logits need. */
  int64_t rows;
  double seconds;
  /* For the disk: how often a pass found an expert in the cache or not, and what that took. */
  int64_t cache_hits;
  int64_t cache_misses;
  int64_t bytes_read;
} mx_device_statistics;

/* With nonzero `reset`, counting starts again at the same instant. */
MX_API mx_error* mx_model_get_profile(mx_model* model, int32_t reset, mx_profile** profile);
MX_API mx_error* mx_model_reset_statistics(mx_model* model);

MX_API mx_error* mx_profile_get_info(const mx_profile* profile, mx_profile_info* info);
/* Here `index` counts the sparse layers only. */
MX_API mx_error* mx_profile_get_layer(const mx_profile* profile, int64_t index,
                                      mx_layer_statistics* statistics);
/* Fills a symmetric matrix of how many tokens chose both of two experts. `count` must be experts
 * squared. A model with more than 8,388,608 pairs over all its layers counts none. */
MX_API mx_error* mx_profile_get_pairs(const mx_profile* profile, int64_t index, int64_t count,
                                      int64_t* tokens);
MX_API mx_error* mx_profile_get_device(const mx_profile* profile, int64_t index,
                                       mx_device_statistics* statistics);

/* As for expert maps. */
MX_API mx_error* mx_profile_parse(const void* data, int64_t size, mx_profile** profile);
MX_API mx_error* mx_profile_read(const char* path, mx_profile** profile);
MX_API mx_error* mx_profile_serialize(const mx_profile* profile, int32_t format, mx_buffer** bytes);
MX_API mx_error* mx_profile_write(const mx_profile* profile, const char* path);
MX_API void mx_profile_free(mx_profile* profile);

/* ---- The planner ----------------------------------------------------------------------------- */

typedef struct mx_plan_options {
  int64_t struct_size;
  /* The devices to plan for, as in mx_model_options. They need not be the profile's, nor exist
   * here. Default: the profile's. */
  const char* devices;
  /* Each of these is NULL, or has a value for each device. */
  /* In CPU threads' worth. Default, and for 0: the device's stated speed, corrected by how fast
   * its kind ran in the profile; for a new device, that of another of its kind. */
  const double* speeds;
  /* The time to send one token there and back, as a multiple of that device's time for one row.
   * A token is sent once however many of its experts are there. Default: 0. */
  const double* transfer_costs;
  int64_t device_count; /* the length of those arrays */
} mx_plan_options;

typedef struct mx_plan_report {
  int64_t struct_size;
  /* The busiest device's time, summed over the layers, as a multiple of what perfectly even
   * sharing with no transfers would take on the planned devices. These are estimates for batches
   * large enough to route as the profile does. */
  double time_before;
  double time_after;
  int64_t new_copies; /* that mx_set_expert_map would have to load */
  int64_t new_bytes;
  int64_t replicas; /* copies beyond one for each expert */
} mx_plan_report;

/* Finds a map that evens out each layer's load within the devices' memory, and that stays close to
 * the profile's own map. The same input gives the same map. `report` may be NULL. */
MX_API mx_error* mx_plan_expert_map(const mx_profile* profile, const mx_plan_options* options,
                                    mx_expert_map** map, mx_plan_report* report);

#ifdef __cplusplus
}
#endif

#endif
