// C#'s typemaps. Every argument is blittable, so nothing is copied but names.

%include <enumsimple.swg>
%csconst(1);
%pragma(csharp) moduleclassmodifiers="internal static class"

// A struct lives for one call, in a using statement.
%typemap(csclassmodifiers) SWIGTYPE "internal class"
%typemap(csdispose) SWIGTYPE ""
%typemap(csdisposing, methodname="Dispose", methodmodifiers="public", parameters="") SWIGTYPE {
    $imcall;
  }

// Returns `value`, which is an expression of the call's result.
%define MX_RETURN(pattern, value)
%typemap(csout, excode=SWIGEXCODE) pattern {
    var result = $imcall;$excode
    return value;
  }
%typemap(csvarout, excode=SWIGEXCODE2) pattern %{
    get {
      var result = $imcall;$excode
      return value;
    } %}
%enddef

%define MX_ARGUMENT(pattern, public_type, marshalled_type, argument)
%typemap(ctype) pattern "void*"
%typemap(cstype) pattern public_type
%typemap(imtype) pattern marshalled_type
%typemap(csin) pattern argument
%typemap(in) pattern "$1 = static_cast<$1_ltype>($input);"
%enddef

%define MX_ADDRESS(pattern)
MX_ARGUMENT(pattern, "nint", "nint", "$csinput")
%typemap(out) pattern "$result = (void*)$1;"
MX_RETURN(pattern, result)
%enddef

#define MX_OUTPUT_ADDRESS(pattern) MX_ARGUMENT(pattern, "out nint", "out nint", "out $csinput")
#define MX_OUTPUT_COUNT(pattern) MX_ARGUMENT(pattern, "out long", "out long", "out $csinput")

// The runtime pins what a reference points into. A default span gives a null pointer.
%define MX_ARRAY(pattern, span, reference)
MX_ARGUMENT(pattern, span, reference,
            "ref global::System.Runtime.InteropServices.MemoryMarshal.GetReference($csinput)")
%enddef

MX_ARRAY(const char* text, "ReadOnlySpan<byte>", "ref byte")
MX_ARRAY(const void* data, "ReadOnlySpan<byte>", "ref byte")
MX_ARRAY(const int32_t*, "ReadOnlySpan<int>", "ref int")
MX_ARRAY(const float*, "ReadOnlySpan<float>", "ref float")
MX_ARRAY(const double*, "ReadOnlySpan<double>", "ref double")
MX_ARRAY(int32_t*, "Span<int>", "ref int")
MX_ARRAY(int64_t*, "Span<long>", "ref long")
MX_ARRAY(float*, "Span<float>", "ref float")

%typemap(imtype, out="nint") const char*, char[ANY] "byte[]"
%typemap(csin) const char* "Utf8.Terminated($csinput)"
%typemap(out) const char*, char[ANY] "$result = (char*)$1;"
MX_RETURN(const char*, Utf8.Decode(result))
MX_RETURN(char[ANY], Utf8.Decode(result))

%typemap(ctype) mx_string "mx_string"
%typemap(imtype) mx_string "Utf8.Counted"
%typemap(cstype) mx_string "string"
%typemap(out, null="mx_string{}") mx_string "$result = $1;"
MX_RETURN(mx_string, result.Decode())

MX_ADDRESS(mx_error*)
%typemap(cstype, out="void") mx_error* "nint"
%typemap(csout, excode=SWIGEXCODE) mx_error* {
    MxException.ThrowIfError($imcall);$excode
  }

%define MX_PROGRESS(type)
%extend type {
  void set_progress(void* function) {
    $self->progress = reinterpret_cast<mx_progress_fn>(function);
  }
}
%enddef
