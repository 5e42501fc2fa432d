// The helpers behind python.i. Each one that returns false has set a Python exception.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include <mx/mx.h>

template <class Integer>
bool ToInteger(PyObject* object, Integer& result) {
  const long long value = PyLong_AsLongLong(object);
  if (PyErr_Occurred() != nullptr) return false;
  if (!std::in_range<Integer>(value)) {
    PyErr_Format(PyExc_OverflowError, "%lld is out of range", value);
    return false;
  }
  result = static_cast<Integer>(value);
  return true;
}

// Holds an array's memory until the call ends, so that no other thread can resize it meanwhile.
class ArrayView {
 public:
  ArrayView() = default;
  ArrayView(const ArrayView&) = delete;
  ArrayView& operator=(const ArrayView&) = delete;
  ~ArrayView() { PyBuffer_Release(&view_); }

  // None gives a null pointer. `formats` lists the struct module's codes for the item type.
  bool Open(PyObject* array, const char* formats, Py_ssize_t item_size, int flags) {
    if (array == Py_None) return true;
    if (PyObject_GetBuffer(array, &view_, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
      return false;
    }
    if (view_.itemsize == item_size && std::strchr(formats, view_.format[0]) != nullptr)
      return true;
    PyErr_Format(PyExc_TypeError, "expected an array of '%c', not of '%s'", formats[0],
                 view_.format);
    return false;
  }

  void* data() const { return view_.buf; }

 private:
  Py_buffer view_{};
};

// A function with one output returns it, and one with two returns a pair.
inline PyObject* AddOutput(PyObject* result, PyObject* output) {
  if (result != Py_None) return Py_BuildValue("NN", result, output);
  Py_DECREF(result);
  return output;
}

// Takes over the error. An exception that is already set, by the progress callback, stays.
inline PyObject* ToException(mx_error* error) {
  PyObject* exception = nullptr;
  PyObject* errors = PyErr_Occurred() ? nullptr : PyImport_ImportModule("mxinfer._errors");
  if (errors != nullptr) {
    exception = PyObject_CallMethod(errors, "to_exception", "is", mx_error_code(error),
                                    mx_error_message(error));
    Py_DECREF(errors);
  }
  mx_error_free(error);
  return exception;
}

inline bool Succeeded(mx_error* error) {
  if (error == nullptr) return true;
  if (PyObject* exception = ToException(error)) {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception)), exception);
    Py_DECREF(exception);
  }
  return false;
}

inline PyObject* ToTuple(const mx_token& token) {
  return Py_BuildValue("ifNLN", token.id, token.logprob,
                       PyUnicode_FromStringAndSize(token.text, token.text_length),
                       static_cast<long long>(token.finish),
                       PyUnicode_FromStringAndSize(token.reasoning, token.reasoning_length));
}

inline PyObject* ToTuple(const mx_completion& completion) {
  PyObject* failure = completion.error ? ToException(completion.error) : Py_NewRef(Py_None);
  return Py_BuildValue("NN", PyLong_FromVoidPtr(completion.session), failure);
}

// Python ends a daemon thread that wants the GIL after shutdown has begun, by unwinding it, which
// would abort in the library's frames. Like Python 3.14, this lets the thread wait for the exit.
struct WaitIfUnwound {
  ~WaitIfUnwound() {
    while (!returned) pause();
  }
  bool returned = false;
};

inline int32_t ReportProgress(void* callback, int64_t done_bytes, int64_t total_bytes) {
  WaitIfUnwound guard;
  const PyGILState_STATE state = PyGILState_Ensure();
  if (PyErr_Occurred() == nullptr && PyErr_CheckSignals() == 0 && callback != Py_None) {
    Py_XDECREF(PyObject_CallFunction(static_cast<PyObject*>(callback), "LL",
                                     static_cast<long long>(done_bytes),
                                     static_cast<long long>(total_bytes)));
  }
  const bool failed = PyErr_Occurred() != nullptr;
  PyGILState_Release(state);
  guard.returned = true;
  return failed ? 1 : 0;
}
