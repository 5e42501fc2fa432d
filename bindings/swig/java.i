// Java's typemaps. Text crosses as UTF-8 bytes, because JNI's own encoding alters emoji and NUL.

%{
#include "java_support.h"
%}

%include <enumsimple.swg>
%javaconst(1);
%pragma(java) moduleclassmodifiers="final class"
%pragma(java) jniclassclassmodifiers="final class"
%pragma(java) constantsmodifiers="interface"
%pragma(java) jniclasscode=%{
  static {
    NativeLibrary.load();
  }
%}

// A struct lives for one call, in a try-with-resources statement.
%typemap(javaclassmodifiers) SWIGTYPE "final class"
%typemap(javainterfaces) SWIGTYPE "AutoCloseable"
%typemap(javabody) SWIGTYPE %{
  private final long swigCPtr;

  $javaclassname(long address, boolean owned) {
    swigCPtr = address;
  }

  static long getCPtr($javaclassname struct) {
    return struct.swigCPtr;
  }
%}
%typemap(javafinalize) SWIGTYPE ""
%typemap(javadestruct, methodname="close", methodmodifiers="public", parameters="") SWIGTYPE {
    $jnicall;
  }

%define MX_JAVA_TYPE(pattern, in_c, in_java)
%typemap(jni) pattern #in_c
%typemap(jtype) pattern #in_java
%typemap(jstype) pattern #in_java
%typemap(javain) pattern "$javainput"
%typemap(javaout) pattern { return $jnicall; }
%enddef

%define MX_ADDRESS(pattern)
MX_JAVA_TYPE(pattern, jlong, long)
%typemap(in) pattern "$1 = reinterpret_cast<$1_ltype>($input);"
%typemap(out) pattern "$result = reinterpret_cast<jlong>($1);"
%enddef

// An output is the one element of a long[].
%define MX_OUTPUT_ADDRESS(pattern)
MX_JAVA_TYPE(pattern, jlongArray, long[])
%typemap(in) pattern ($*1_ltype value = 0) "$1 = &value;"
%typemap(argout) pattern "SetOutput(jenv, $input, (jlong)*$1);"
%typemap(freearg) pattern ""
%enddef
#define MX_OUTPUT_COUNT(pattern) MX_OUTPUT_ADDRESS(pattern)

%define MX_ARRAY(pattern, item, Item, release_mode)
MX_JAVA_TYPE(pattern, j##item##Array, item[])
%typemap(in) pattern {
  if ($input != nullptr) {
    $1 = reinterpret_cast<$1_ltype>(jenv->Get##Item##ArrayElements($input, nullptr));
    if ($1 == nullptr) return $null;
  }
}
%typemap(freearg) pattern {
  if ($1 != nullptr) jenv->Release##Item##ArrayElements($input, (j##item*)$1, release_mode);
}
%enddef

MX_ARRAY(const char* text, byte, Byte, JNI_ABORT)
MX_ARRAY(const void* data, byte, Byte, JNI_ABORT)
MX_ARRAY(const int32_t*, int, Int, JNI_ABORT)
MX_ARRAY(const float*, float, Float, JNI_ABORT)
MX_ARRAY(const double*, double, Double, JNI_ABORT)
MX_ARRAY(int32_t*, int, Int, 0)
MX_ARRAY(int64_t*, long, Long, 0)
MX_ARRAY(float*, float, Float, 0)

MX_ARRAY(const char*, byte, Byte, JNI_ABORT)
%typemap(jni) char[ANY], mx_string "jbyteArray"
%typemap(jtype) char[ANY], mx_string "byte[]"
%typemap(jstype) const char*, char[ANY], mx_string "String"
%typemap(javain) const char* "Utf8.terminated($javainput)"
%typemap(out) const char*, char[ANY] "$result = NewBytes(jenv, $1);"
%typemap(out) mx_string "$result = NewBytes(jenv, $1.data, $1.length);"
%typemap(javaout) const char*, char[ANY], mx_string { return Utf8.decode($jnicall); }

%ignore mx_error_code;
%ignore mx_error_message;
%ignore mx_error_free;
%typemap(jni) mx_error* "void"
%typemap(jtype) mx_error* "void"
%typemap(jstype) mx_error* "void"
%typemap(out) mx_error* "Throw(jenv, $1);"
%typemap(javaout) mx_error* { $jnicall; }

%typemap(in, numinputs=0) JNIEnv* env "$1 = jenv;"
%typemap(jtype) jobject progress "LoadProgress"
%typemap(jstype) jobject progress "LoadProgress"
%define MX_PROGRESS(type)
%extend type {
  // The options must then be used and closed on this thread.
  void set_progress(JNIEnv* env, jobject progress) {
    const auto callback = std::make_shared<ProgressCallback>(env, progress);
    Owner($self).Hold(callback);
    $self->progress = ProgressCallback::Report;
    $self->progress_user_data = callback.get();
  }
}
%enddef

%typemap(jtype) jobject buffer_at "java.nio.ByteBuffer"
%typemap(jstype) jobject buffer_at "java.nio.ByteBuffer"
%inline %{
static jobject buffer_at(JNIEnv* env, int64_t address, int64_t size) {
  return env->NewDirectByteBuffer(reinterpret_cast<void*>(address), size);
}
%}
