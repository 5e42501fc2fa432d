namespace MxInfer;

/// <summary>How one sparse layer routed.</summary>
/// <param name="Layer">Its number in the model, and in expert maps.</param>
/// <param name="Tokens">How many tokens it routed.</param>
/// <param name="Dropped">Choices over an expert's capacity.</param>
/// <param name="Balance">1 when routing is even, and more when it is not.</param>
/// <param name="ExpertTokens">How many tokens chose each expert.</param>
/// <param name="MeanProbabilities">The router's mean probability for each expert.</param>
public sealed record LayerStatistics(
    long Layer, long Tokens, long Dropped, double Balance, long[] ExpertTokens, double[] MeanProbabilities);

/// <summary>The work that one device did.</summary>
/// <param name="Name">Such as "cpu:0".</param>
/// <param name="Rows">How many times a token went through one of its experts.</param>
/// <param name="Seconds">How long that took.</param>
/// <param name="CacheHits">For the disk, how often a pass found an expert in the cache.</param>
/// <param name="CacheMisses">How often it did not.</param>
/// <param name="BytesRead">What was read for those.</param>
public sealed record DeviceStatistics(
    string Name, long Rows, double Seconds, long CacheHits, long CacheMisses, long BytesRead);

/// <summary>A planned map. Disposing of the plan disposes of the map.</summary>
/// <param name="ExpertMap">The map, for <see cref="Model.SetExpertMap"/>.</param>
/// <param name="TimeBefore">The busiest device's time now, as a multiple of an even share.</param>
/// <param name="TimeAfter">The same under the planned map.</param>
/// <param name="NewCopies">How many experts would have to be loaded.</param>
/// <param name="NewBytes">Their size.</param>
/// <param name="Replicas">Copies beyond one for each expert.</param>
public sealed record Plan(
    ExpertMap ExpertMap, double TimeBefore, double TimeAfter, long NewCopies, long NewBytes, long Replicas)
    : IDisposable
{
    /// <inheritdoc/>
    public void Dispose() => ExpertMap.Dispose();
}

/// <summary>A fixed copy of a model's routing counts, with the devices and the map of that moment.</summary>
public sealed class Profile : IDisposable
{
    private readonly NativeHandle _handle;

    internal Profile(nint address)
    {
        _handle = new(nameof(Profile), address, Native.mx_profile_free);
        using var self = _handle.Take();
        using var info = new mx_profile_info();
        Native.mx_profile_get_info(self, info);
        Experts = (int)info.experts;
        ExpertsPerToken = (int)info.experts_per_token;
        Layers = [.. Enumerable.Range(0, (int)info.layers).Select(ReadLayer)];
        Devices = [.. Enumerable.Range(0, (int)info.devices).Select(ReadDevice)];
    }

    /// <summary>The number of experts in each sparse layer.</summary>
    public int Experts { get; }

    /// <summary>The number of experts that each token chooses.</summary>
    public int ExpertsPerToken { get; }

    /// <summary>The sparse layers, in order.</summary>
    public IReadOnlyList<LayerStatistics> Layers { get; }

    /// <summary>The model's devices, in order.</summary>
    public IReadOnlyList<DeviceStatistics> Devices { get; }

    /// <summary>Reads what <see cref="Serialize"/> gives, in either format.</summary>
    public static Profile Parse(ReadOnlySpan<byte> data)
    {
        Native.mx_profile_parse(data, data.Length, out nint profile);
        return new Profile(profile);
    }

    /// <summary>Reads a file in either format.</summary>
    public static Profile Read(string path)
    {
        Native.mx_profile_read(path, out nint profile);
        return new Profile(profile);
    }

    /// <summary>Gives, row by row, how many tokens chose both of two experts in one of the layers.</summary>
    public long[] GetPairs(int index)
    {
        using var self = _handle.Take();
        var tokens = new long[Experts * Experts];
        Native.mx_profile_get_pairs(self, index, tokens.Length, tokens);
        return tokens;
    }

    /// <summary>Finds a map that evens out each layer's load.</summary>
    /// <param name="devices">The devices to plan for, which need not exist here. Default: the profile's.</param>
    /// <param name="speeds">For each device, in CPU threads' worth.</param>
    /// <param name="transferCosts">For each device, a token's round trip as a multiple of one row's time.</param>
    public Plan Plan(
        string? devices = null, ReadOnlySpan<double> speeds = default, ReadOnlySpan<double> transferCosts = default)
    {
        using var self = _handle.Take();
        using var options = new mx_plan_options();
        using var report = new mx_plan_report();
        options.devices = devices;
        if (!options.set_device_values(speeds, speeds.Length, transferCosts, transferCosts.Length))
        {
            throw new ArgumentException("It differs in length from speeds.", nameof(transferCosts));
        }
        Native.mx_plan_expert_map(self, options, out nint map, report);
        return new Plan(
            new ExpertMap(map), report.time_before, report.time_after, report.new_copies, report.new_bytes,
            report.replicas);
    }

    /// <summary>Gives the profile in a form that can be stored.</summary>
    public byte[] Serialize(Format format = Format.Binary)
    {
        using var self = _handle.Take();
        Native.mx_profile_serialize(self, (int)format, out nint bytes);
        return Values.Take<byte>(bytes);
    }

    /// <summary>Writes the profile atomically, as JSON if the path ends in ".json".</summary>
    public void Write(string path)
    {
        using var self = _handle.Take();
        Native.mx_profile_write(self, path);
    }

    /// <inheritdoc/>
    public void Dispose() => _handle.Dispose();

    private LayerStatistics ReadLayer(int index)
    {
        using var self = _handle.Take();
        using var layer = new mx_layer_statistics();
        Native.mx_profile_get_layer(self, index, layer);
        return new LayerStatistics(
            layer.layer, layer.tokens, layer.dropped, layer.balance,
            Values.View<long>(layer.expert_tokens, Experts).ToArray(),
            Values.View<double>(layer.mean_probabilities, Experts).ToArray());
    }

    private DeviceStatistics ReadDevice(int index)
    {
        using var self = _handle.Take();
        using var device = new mx_device_statistics();
        Native.mx_profile_get_device(self, index, device);
        return new DeviceStatistics(
            device.name, device.rows, device.seconds, device.cache_hits, device.cache_misses, device.bytes_read);
    }
}
