namespace MxInfer;

/// <summary>The result of the conformance suite.</summary>
/// <param name="Text">A line for each check.</param>
/// <param name="Failures">How many failed.</param>
public sealed record BackendReport(string Text, long Failures);

/// <summary>What needs no loaded model: the version, quantising, the devices and the plugins.</summary>
public static class Mx
{
    /// <summary>The library's version, as "major.minor.patch".</summary>
    public static string Version => Native.mx_version();

    /// <summary>Reads a size as people type it, such as "512M". Units are powers of 1024.</summary>
    public static long ParseSize(string text)
    {
        Native.mx_parse_size(Utf8.Terminated(text), out long bytes);
        return bytes;
    }

    /// <summary>Writes a model as one GGUF file.</summary>
    /// <param name="path">Whatever a model is loaded from.</param>
    /// <param name="outputPath">It is written atomically.</param>
    /// <param name="type">Such as "Q8_0". Default: "Q4_K_M".</param>
    /// <param name="threads">Default: one for each physical core.</param>
    /// <param name="progress">Gets bytes done and bytes in all. What it throws cancels the writing.</param>
    /// <param name="cancellationToken">Cancels the writing.</param>
    public static void Quantize(
        string path, string outputPath, string? type = null, int threads = 0, Action<long, long>? progress = null,
        CancellationToken cancellationToken = default)
    {
        using var options = new mx_quantize_options { threads = threads };
        options.type = type;
        ProgressCallback.During(
            () => Native.mx_quantize(path, outputPath, options), options.set_progress, progress, cancellationToken);
    }

    /// <summary>Gives the devices that a model could be given.</summary>
    public static IReadOnlyList<Device> GetAvailableDevices() => Device.ListOf(0);

    /// <summary>Loads a plugin, and gives its kind of device.</summary>
    public static string LoadBackend(string path)
    {
        Native.mx_backend_load(path, out nint kind);
        return Utf8.Decode(kind);
    }

    /// <summary>Registers a plugin from the address of its mx_backend table, which must stay valid.</summary>
    public static void RegisterBackend(nint address) => Native.mx_backend_register(address);

    /// <summary>Runs the conformance suite on a device, such as "npu:0".</summary>
    public static BackendReport CheckBackend(string device, Weights weights = Weights.Stored)
    {
        Native.mx_backend_check(device, (int)weights, out nint text, out long failures);
        return new BackendReport(Values.TakeText(text), failures);
    }
}
