namespace MxInfer;

/// <summary>How a model is loaded. Zero means the default; see mx_model_options in mx.h.</summary>
public sealed record ModelOptions
{
    /// <summary>Rounds the weights while loading. Default: as stored.</summary>
    public Weights Weights { get; init; }
    /// <summary>How the KV cache is kept. Default: F16.</summary>
    public KvType Kv { get; init; }
    /// <summary>CPU threads. Default: one for each physical core.</summary>
    public int Threads { get; init; }
    /// <summary>The most tokens in one forward pass. Default: 512, or 4,096 on a GPU.</summary>
    public int MaxBatchTokens { get; init; }
    /// <summary>The most tokens in a session. Default: the checkpoint's limit.</summary>
    public long ContextLength { get; init; }
    /// <summary>Bytes of host memory for weights, workspace and KV caches together.</summary>
    public long MemoryLimit { get; init; }
    /// <summary>Where experts may live, such as "cpu:0,cuda:0". Default: "cpu:0".</summary>
    public string? Devices { get; init; }
    /// <summary>A PEFT LoRA folder to merge into the weights.</summary>
    public string? Adapter { get; init; }
    /// <summary>Where experts start out.</summary>
    public ExpertMap? ExpertMap { get; init; }
    /// <summary>Gets bytes done and bytes in all. What it throws cancels the load.</summary>
    public Action<long, long>? Progress { get; init; }
    /// <summary>The tokens that an encoder's expert serves; a negative count removes the limit.</summary>
    public long ExpertCapacity { get; init; }
    /// <summary>Limits each expert to this multiple of an even share of the tokens.</summary>
    public double CapacityFactor { get; init; }
    /// <summary>Makes this process one of several that share the experts.</summary>
    public Ranks? Ranks { get; init; }
    /// <summary>Whether weights are made up from config.json alone, for timing.</summary>
    public bool RandomWeights { get; init; }
    /// <summary>KV memory kept for sessions that start alike. Negative: none. Default: up to 2 GiB.</summary>
    public long PrefixCacheBytes { get; init; }
    /// <summary>Jinja source to use in place of the model's own chat format.</summary>
    public string? ChatTemplate { get; init; }

    internal void WithStruct(Action<mx_model_options> call, CancellationToken cancellationToken)
    {
        using NativeHandle.Lease map = ExpertMap?.Handle.Take() ?? default;
        using var native = new mx_model_options
        {
            weights = (int)Weights,
            kv = (int)Kv,
            threads = Threads,
            max_batch_tokens = MaxBatchTokens,
            context_length = ContextLength,
            memory_limit = MemoryLimit,
            expert_map = map,
            expert_capacity = ExpertCapacity,
            capacity_factor = CapacityFactor,
            random_weights = RandomWeights ? 1 : 0,
            prefix_cache_bytes = PrefixCacheBytes,
        };
        native.devices = Devices;
        native.adapter = Adapter;
        native.chat_template = ChatTemplate;
        Ranks?.ApplyTo(native);
        ProgressCallback.During(() => call(native), native.set_progress, Progress, cancellationToken);
    }
}
