using System.Runtime.ExceptionServices;
using System.Runtime.InteropServices;

namespace MxInfer;

/// <summary>An mx_progress_fn that calls a listener and watches a cancellation token.</summary>
internal static class ProgressCallback
{
    private delegate int Function(nint userData, long doneBytes, long totalBytes);

    /// <summary>Gives the function to <paramref name="install"/>, and then makes the call.</summary>
    public static void During(
        Action call, Action<nint> install, Action<long, long>? listener, CancellationToken cancellationToken)
    {
        // An exception cannot pass through native frames, so it waits here until the call returns.
        ExceptionDispatchInfo? thrown = null;
        Function report = (_, doneBytes, totalBytes) =>
        {
            try
            {
                cancellationToken.ThrowIfCancellationRequested();
                listener?.Invoke(doneBytes, totalBytes);
            }
            catch (Exception exception)
            {
                thrown ??= ExceptionDispatchInfo.Capture(exception);
            }
            return thrown is null ? 0 : 1;
        };
        install(Marshal.GetFunctionPointerForDelegate(report));
        try
        {
            call();
        }
        catch (OperationCanceledException) when (thrown is not null)
        {
            thrown.Throw();
        }
        finally
        {
            GC.KeepAlive(report);
        }
    }
}
