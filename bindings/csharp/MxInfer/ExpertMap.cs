namespace MxInfer;

/// <summary>Puts experts on devices.</summary>
/// <param name="Devices">Such as "cuda:0", or several with commas, which each hold a replica.</param>
/// <param name="Layers">Null means all.</param>
/// <param name="Experts">Null means all.</param>
public sealed record Placement(string Devices, int[]? Layers = null, int[]? Experts = null);

/// <summary>
/// A fixed list of placements. A later one overrides an earlier one, and an expert that none names
/// has its default place. Safe to share between threads.
/// </summary>
public sealed class ExpertMap : IDisposable
{
    internal ExpertMap(nint address) =>
        Handle = new(nameof(ExpertMap), address, Native.mx_expert_map_free);

    internal NativeHandle Handle { get; }

    /// <summary>Makes a map of these placements.</summary>
    public static ExpertMap Create(params IEnumerable<Placement> placements)
    {
        Native.mx_expert_map_create(out nint map);
        return new ExpertMap(map).Add(placements);
    }

    /// <summary>Reads what <see cref="Serialize"/> gives, in either format.</summary>
    public static ExpertMap Parse(ReadOnlySpan<byte> data)
    {
        Native.mx_expert_map_parse(data, data.Length, out nint map);
        return new ExpertMap(map);
    }

    /// <summary>Reads a file in either format.</summary>
    public static ExpertMap Read(string path)
    {
        Native.mx_expert_map_read(path, out nint map);
        return new ExpertMap(map);
    }

    /// <summary>Gives a new map that ends with these placements.</summary>
    public ExpertMap With(params IEnumerable<Placement> placements) =>
        Parse(Serialize()).Add(placements);

    /// <summary>Gives the devices that the map names for one expert; "" if it names none.</summary>
    public string Lookup(int layer, int expert)
    {
        using var self = Handle.Take();
        Native.mx_expert_map_lookup(self, layer, expert, out nint devices);
        return Values.TakeText(devices);
    }

    /// <summary>Gives the map in a form that can be stored.</summary>
    public byte[] Serialize(Format format = Format.Binary)
    {
        using var self = Handle.Take();
        Native.mx_expert_map_serialize(self, (int)format, out nint bytes);
        return Values.Take<byte>(bytes);
    }

    /// <summary>Writes the map atomically, as JSON if the path ends in ".json".</summary>
    public void Write(string path)
    {
        using var self = Handle.Take();
        Native.mx_expert_map_write(self, path);
    }

    /// <inheritdoc/>
    public void Dispose() => Handle.Dispose();

    private ExpertMap Add(IEnumerable<Placement> placements)
    {
        using var self = Handle.Take();
        foreach ((string devices, int[]? layers, int[]? experts) in placements)
        {
            Native.mx_expert_map_place(
                self, layers, layers?.Length ?? 0, experts, experts?.Length ?? 0, devices);
        }
        return this;
    }
}
