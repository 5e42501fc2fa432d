using System.Runtime.CompilerServices;
using System.Text;

namespace MxInfer;

/// <summary>Conversions between .NET's values and the native layer's.</summary>
internal static unsafe class Values
{
    /// <summary>The span must not outlive the lease on its owner.</summary>
    public static ReadOnlySpan<T> View<T>(nint address, long count) where T : unmanaged =>
        new((void*)address, checked((int)count));

    /// <summary>Copies an mx_buffer, and frees it.</summary>
    public static T[] Take<T>(nint buffer) where T : unmanaged
    {
        try
        {
            long count = Native.mx_buffer_size(buffer) / Unsafe.SizeOf<T>();
            return View<T>(Native.mx_buffer_data(buffer), count).ToArray();
        }
        finally
        {
            Native.mx_buffer_free(buffer);
        }
    }

    public static string TakeText(nint buffer) => Encoding.UTF8.GetString(Take<byte>(buffer));

    /// <summary>Null gives 0, which means no limit or the default; a short time never does.</summary>
    public static long Milliseconds(TimeSpan? time) =>
        time is { } given && given != Timeout.InfiniteTimeSpan
            ? Math.Sign(given.Ticks) * (long)Math.Ceiling(Math.Abs(given.TotalMilliseconds))
            : 0;
}
