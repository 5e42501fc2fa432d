namespace MxInfer;

/// <summary>A failure that the library reported. The object that it came from stays usable.</summary>
/// <remarks>A cancelled call throws <see cref="OperationCanceledException"/> instead.</remarks>
public sealed class MxException : Exception
{
    internal MxException(ErrorCode code, string message) : base(message) => Code = code;

    /// <summary>The kind of failure.</summary>
    public ErrorCode Code { get; }

    /// <summary>Called by the native layer for the result of each call.</summary>
    internal static void ThrowIfError(nint error)
    {
        if (error == 0)
        {
            return;
        }
        int code = Native.mx_error_code(error);
        string message = Native.mx_error_message(error);
        Native.mx_error_free(error);
        throw code == Native.MX_ERROR_CANCELLED
            ? new OperationCanceledException(message)
            : new MxException((ErrorCode)code, message);
    }
}
