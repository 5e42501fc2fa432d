using System.Runtime.InteropServices;
using System.Text;
using System.Text.Json.Nodes;

namespace MxInfer;

/// <summary>Text as the library takes and gives it.</summary>
internal static class Utf8
{
    private static readonly UTF8Encoding Strict = new(false, throwOnInvalidBytes: true);

    /// <summary>An mx_string.</summary>
    [StructLayout(LayoutKind.Sequential)]
    internal readonly struct Counted
    {
        private readonly nint _data;
        private readonly long _length;

        public string Decode() => _length == 0 ? "" : Marshal.PtrToStringUTF8(_data, (int)_length);
    }

    public static byte[] Encode(string text) => Strict.GetBytes(text);

    public static byte[] Encode(JsonNode json)
    {
        ArgumentNullException.ThrowIfNull(json);
        return Encode(json.ToJsonString());
    }

    /// <summary>For a name or a path.</summary>
    public static byte[]? Terminated(string? name)
    {
        if (name?.Contains('\0') == true)
        {
            throw new ArgumentException("A name or path cannot hold NUL.", nameof(name));
        }
        return name is null ? null : Encode(name + '\0');
    }

    public static string Decode(nint terminated) => Marshal.PtrToStringUTF8(terminated) ?? "";
}
