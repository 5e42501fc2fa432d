using System.Runtime.CompilerServices;
using Microsoft.Win32.SafeHandles;

namespace MxInfer;

/// <summary>Weights that any number of threads and sessions share.</summary>
/// <remarks>
/// Like every disposable type here, it may be disposed at any time, from any thread and more than
/// once; using it afterwards throws <see cref="ObjectDisposedException"/>.
/// </remarks>
public sealed class Model : IDisposable
{
    private static readonly ModelOptions DefaultOptions = new();

    private Model(nint address)
    {
        Handle = new(nameof(Model), address, Native.mx_model_free);
        using var self = Handle.Take();
        using var info = new mx_model_info();
        Native.mx_model_get_info(self, info);
        Info = ModelInfo.From(info);
        Queue = new StepQueue(self);
    }

    /// <summary>The model's shape, and the memory that it needs.</summary>
    public ModelInfo Info { get; }

    internal NativeHandle Handle { get; }

    internal StepQueue Queue { get; }

    /// <summary>Loads a folder, a GGUF file, or an "org/name" that has already been downloaded.</summary>
    public static Model Load(
        string path, ModelOptions? options = null, CancellationToken cancellationToken = default)
    {
        nint model = 0;
        (options ?? DefaultOptions).WithStruct(
            native => Native.mx_model_load(path, native, out model), cancellationToken);
        return new Model(model);
    }

    /// <summary>Loads a GGUF file or uncompressed ZIP from part of an open file, which stays the caller's.</summary>
    public static Model Load(
        SafeFileHandle file, long offset, long length, ModelOptions? options = null,
        CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(file);
        nint model = 0;
        bool held = false;
        file.DangerousAddRef(ref held);
        try
        {
            int descriptor = (int)file.DangerousGetHandle();
            (options ?? DefaultOptions).WithStruct(
                native => Native.mx_model_load_descriptor(descriptor, offset, length, native, out model),
                cancellationToken);
        }
        finally
        {
            file.DangerousRelease();
        }
        return new Model(model);
    }

    /// <summary>Describes a model without loading it. config.json by itself is enough.</summary>
    public static ModelInfo Inspect(string path, ModelOptions? options = null)
    {
        using var info = new mx_model_info();
        (options ?? DefaultOptions).WithStruct(native => Native.mx_model_inspect(path, native, info), default);
        return ModelInfo.From(info);
    }

    /// <summary>Starts an empty sequence. It stays usable after the model is disposed.</summary>
    /// <param name="sampling">Default: the checkpoint's settings.</param>
    /// <param name="traceRouting">Keeps each token's experts, for <see cref="Session.GetTrace"/>.</param>
    /// <param name="tenant">Only sessions with the same one reuse one another's prefixes.</param>
    public Session CreateSession(Sampling? sampling = null, bool traceRouting = false, string? tenant = null) =>
        Session.Create(this, sampling, traceRouting, tenant);

    /// <summary>Gives how many sessions are open, and the KV memory in use.</summary>
    public Usage GetUsage()
    {
        using var self = Handle.Take();
        using var usage = new mx_model_usage();
        Native.mx_model_get_usage(self, usage);
        return new Usage(usage.sessions, usage.kv_bytes, usage.prefix_cache_bytes);
    }

    /// <summary>Streams the answer to a prompt, in a session of its own.</summary>
    public IEnumerable<Token> Stream(
        string prompt, Sampling? sampling = null, CancellationToken cancellationToken = default)
    {
        using Session session = CreateSession(sampling);
        session.Append(prompt);
        foreach (Token token in session.Stream(cancellationToken))
        {
            yield return token;
        }
    }

    /// <summary>Streams the answer to a prompt, in a session of its own and with no thread.</summary>
    public async IAsyncEnumerable<Token> StreamAsync(
        string prompt, Sampling? sampling = null,
        [EnumeratorCancellation] CancellationToken cancellationToken = default)
    {
        using Session session = CreateSession(sampling);
        session.Append(prompt);
        await foreach (Token token in session.StreamAsync(cancellationToken).ConfigureAwait(false))
        {
            yield return token;
        }
    }

    /// <summary>Gives the whole text of the answer to a prompt.</summary>
    public string Generate(string prompt, Sampling? sampling = null, CancellationToken cancellationToken = default) =>
        string.Concat(Stream(prompt, sampling, cancellationToken).Select(token => token.Text));

    /// <summary>Gives the model's own tokenizer, for the caller to dispose of.</summary>
    public Tokenizer GetTokenizer()
    {
        using var self = Handle.Take();
        Native.mx_model_get_tokenizer(self, out nint tokenizer);
        return new Tokenizer(tokenizer);
    }

    /// <summary>Gives the model's devices, with the experts that each holds now.</summary>
    public IReadOnlyList<Device> GetDevices()
    {
        using var self = Handle.Take();
        return Device.ListOf(self);
    }

    /// <summary>Gives a new map that names where every expert is now.</summary>
    public ExpertMap GetExpertMap()
    {
        using var self = Handle.Take();
        Native.mx_get_expert_map(self, out nint map);
        return new ExpertMap(map);
    }

    /// <summary>Moves experts while other threads go on generating. Null restores the default places.</summary>
    public void SetExpertMap(ExpertMap? map)
    {
        using var self = Handle.Take();
        using NativeHandle.Lease given = map?.Handle.Take() ?? default;
        Native.mx_set_expert_map(self, given);
    }

    /// <summary>Gives the routing counts so far and, with <paramref name="reset"/>, starts them again.</summary>
    public Profile GetProfile(bool reset = false)
    {
        using var self = Handle.Take();
        Native.mx_model_get_profile(self, reset ? 1 : 0, out nint profile);
        return new Profile(profile);
    }

    /// <summary>Starts the routing counts again.</summary>
    public void ResetStatistics()
    {
        using var self = Handle.Take();
        Native.mx_model_reset_statistics(self);
    }

    /// <summary>Serves this rank's experts until every rank has made this call.</summary>
    public void WaitForRanks()
    {
        using var self = Handle.Take();
        Native.mx_model_wait_for_ranks(self);
    }

    /// <summary>Frees the model once its sessions have been disposed too.</summary>
    public void Dispose()
    {
        Handle.Dispose();
        Queue.Dispose();
    }
}
