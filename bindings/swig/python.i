// Python's typemaps, within the limited API of 3.11.

%{
#include "python_support.h"
%}

// Every other call gives up the GIL. For these, getting it back would cost more than the call.
%nothread mx_buffer_data;
%nothread mx_buffer_size;
%nothread mx_session_cancel;
%nothread mx_session_get_logits;
%nothread mx_session_get_tokens;
%nothread poll_queue;
%nothread submit_one;

// Unlike SWIG's own, these take NumPy's scalars too.
%typemap(in) int64_t, int32_t, uint32_t { if (!ToInteger($input, $1)) SWIG_fail; }
%typemap(in) float, double {
  $1 = static_cast<$1_ltype>(PyFloat_AsDouble($input));
  if (PyErr_Occurred()) SWIG_fail;
}

%define MX_ADDRESS(pattern)
%typemap(in) pattern {
  $1 = static_cast<$1_ltype>(PyLong_AsVoidPtr($input));
  if (PyErr_Occurred()) SWIG_fail;
}
%typemap(out) pattern "$result = PyLong_FromVoidPtr((void*)$1);"
%enddef

%define MX_OUTPUT_ADDRESS(pattern)
%typemap(in, numinputs=0) pattern ($*1_ltype value = nullptr) "$1 = &value;"
%typemap(argout) pattern "$result = AddOutput($result, PyLong_FromVoidPtr((void*)*$1));"
%enddef

%define MX_OUTPUT_COUNT(pattern)
%typemap(in, numinputs=0) pattern (int64_t value = 0) "$1 = &value;"
%typemap(argout) pattern "$result = AddOutput($result, PyLong_FromLongLong(*$1));"
%enddef

%define MX_ARRAY(pattern, item, formats, flags)
%typemap(in) pattern (ArrayView view) {
  if (!view.Open($input, formats, sizeof(item), flags)) SWIG_fail;
  $1 = static_cast<$1_ltype>(view.data());
}
%typemap(freearg) pattern ""
%enddef

MX_ARRAY(const char* text, char, "B", PyBUF_SIMPLE)
MX_ARRAY(const void* data, char, "B", PyBUF_SIMPLE)
MX_ARRAY(const int32_t*, int32_t, "i", PyBUF_SIMPLE)
MX_ARRAY(const float*, float, "f", PyBUF_SIMPLE)
MX_ARRAY(const double*, double, "d", PyBUF_SIMPLE)
MX_ARRAY(int32_t*, int32_t, "i", PyBUF_WRITABLE)
MX_ARRAY(int64_t*, int64_t, "lq", PyBUF_WRITABLE)
MX_ARRAY(float*, float, "f", PyBUF_WRITABLE)

// A name or a path: a str, bytes or os.PathLike with no NUL in it, or None.
%typemap(in) const char* (PyObject* encoded = nullptr) {
  if ($input != Py_None) {
    if (PyUnicode_FSConverter($input, &encoded) == 0) SWIG_fail;
    $1 = PyBytes_AsString(encoded);
  }
}
%typemap(freearg) const char* "Py_XDECREF(encoded$argnum);"

// These two are returned as tuples, since reading a struct takes a call for each field. A
// completion is its session and its failure, which is None or an exception.
%ignore mx_token;
%ignore mx_completion;
%typemap(in, numinputs=0) mx_token* (mx_token value) "$1 = &(value = MX_INIT(mx_token));"
%typemap(in, numinputs=0) mx_completion* (mx_completion value) "$1 = &(value = MX_INIT(mx_completion));"
%typemap(argout) mx_token* "$result = AddOutput($result, ToTuple(*$1));"
%typemap(argout) mx_completion* "$result = AddOutput($result, ToTuple(*$1));"

%ignore mx_error_code;
%ignore mx_error_message;
%ignore mx_error_free;
%typemap(out) mx_error* {
  if (!Succeeded($1)) SWIG_fail;
  $result = SWIG_Py_Void();
}

%define MX_PROGRESS(type)
%extend type {
  // `callback` may be None: signals are then still handled during the call.
  void set_progress(PyObject* callback) {
    Owner($self).Hold({Py_NewRef(callback), Py_DecRef});
    $self->progress = ReportProgress;
    $self->progress_user_data = callback;
  }
}
%enddef
