// The helpers behind java.i. None of them calls into Java while an exception is pending.
#pragma once

#include <jni.h>

#include <cstdint>
#include <cstring>

#include <mx/mx.h>

inline jbyteArray NewBytes(JNIEnv* env, const char* text, int64_t length) {
  const auto size = static_cast<jsize>(length);
  jbyteArray bytes = env->NewByteArray(size);
  if (bytes != nullptr) {
    env->SetByteArrayRegion(bytes, 0, size, reinterpret_cast<const jbyte*>(text));
  }
  return bytes;
}

inline jbyteArray NewBytes(JNIEnv* env, const char* text) {
  return NewBytes(env, text, text != nullptr ? static_cast<int64_t>(std::strlen(text)) : 0);
}

inline void SetOutput(JNIEnv* env, jlongArray output, jlong value) {
  if (!env->ExceptionCheck()) env->SetLongArrayRegion(output, 0, 1, &value);
}

// An exception from the progress callback takes the error's place.
inline void Throw(JNIEnv* env, mx_error* error) {
  if (error == nullptr) return;
  jclass type = env->ExceptionCheck() ? nullptr : env->FindClass("io/mxinfer/MxException");
  jmethodID raise = type != nullptr ? env->GetStaticMethodID(type, "raise", "(I[B)V") : nullptr;
  jbyteArray message = raise != nullptr ? NewBytes(env, mx_error_message(error)) : nullptr;
  if (message != nullptr) env->CallStaticVoidMethod(type, raise, mx_error_code(error), message);
  mx_error_free(error);
}

class ProgressCallback {
 public:
  ProgressCallback(JNIEnv* env, jobject progress)
      : env_(env),
        progress_(env->NewGlobalRef(progress)),
        report_(env->GetMethodID(env->GetObjectClass(progress), "report", "(JJ)V")) {}
  ProgressCallback(const ProgressCallback&) = delete;
  ProgressCallback& operator=(const ProgressCallback&) = delete;
  ~ProgressCallback() { env_->DeleteGlobalRef(progress_); }

  static int32_t Report(void* callback, int64_t done_bytes, int64_t total_bytes) {
    const auto& self = *static_cast<ProgressCallback*>(callback);
    if (!self.env_->ExceptionCheck()) {
      self.env_->CallVoidMethod(self.progress_, self.report_, done_bytes, total_bytes);
    }
    return self.env_->ExceptionCheck();
  }

 private:
  JNIEnv* env_;
  jobject progress_;
  jmethodID report_;
};
