// The private layer under the Python, Java and C# packages: mx.h, function for function.
//
// In all three, a handle or a borrowed pointer is an integer address, a struct is an object that
// owns what it points to, and a returned mx_error is thrown. Each language's own file says how it
// passes addresses, arrays, text and the progress callback.
%module(threads="1") Native

%{
#include "support.h"
%}

%include <exception.i>
%exception {
  try {
    $action
  } catch (const std::bad_alloc&) {
    SWIG_exception(SWIG_MemoryError, "out of memory");
  }
}

// Unlike those of stdint.i, these have the same width on every platform.
%apply int { int32_t, uint32_t };
%apply long long { int64_t };

#if defined(SWIGPYTHON)
%include "python.i"
#elif defined(SWIGJAVA)
%include "java.i"
#elif defined(SWIGCSHARP)
%include "csharp.i"
#endif

%define MX_HANDLE(type)
MX_ADDRESS(type*)
MX_OUTPUT_ADDRESS(type**)
%enddef

MX_HANDLE(mx_buffer)
MX_HANDLE(mx_tokenizer)
MX_HANDLE(mx_model)
MX_HANDLE(mx_session)
MX_HANDLE(mx_queue)
MX_HANDLE(mx_expert_map)
MX_HANDLE(mx_profile)
MX_ADDRESS(void*)
MX_ADDRESS(mx_backend*)
MX_ADDRESS(const int64_t* expert_tokens)
MX_ADDRESS(const double* mean_probabilities)
MX_OUTPUT_ADDRESS(const char** kind)
MX_OUTPUT_ADDRESS(const float** logits)
MX_OUTPUT_ADDRESS(const int32_t** ids)
MX_OUTPUT_COUNT(int64_t* count)
MX_OUTPUT_COUNT(int64_t* bytes)
MX_OUTPUT_COUNT(int64_t* failures)

%include "structs.i"

%ignore mx_queue_submit;  // for submit_one

%include <mx/mx.h>

%inline %{
static mx_error* submit_one(mx_queue* queue, mx_session* session) {
  return mx_queue_submit(queue, &session, 1);
}

static mx_error* poll_queue(mx_queue* queue, mx_completion* completion, mx_token* token) {
  return mx_queue_wait(queue, 0, completion, token);
}

// A cancel that came too late for its step would otherwise fail the next one.
static mx_error* forget_cancel(mx_session* session) {
  const int32_t* ids = nullptr;
  int64_t count = 0;
  mx_error* error = mx_session_get_tokens(session, &ids, &count);
  return error != nullptr ? error : mx_session_rewind(session, count);
}

static const char* text_at(const void* address) { return static_cast<const char*>(address); }
%}
