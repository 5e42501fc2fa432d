namespace MxInfer;

/// <summary>A place where experts can live.</summary>
/// <param name="Name">Such as "cpu:0".</param>
/// <param name="Kind">"cpu", or a plugin's.</param>
/// <param name="MemoryBytes">Its memory.</param>
/// <param name="Speed">As the device states it, in CPU threads' worth.</param>
/// <param name="Experts">How many it holds now, in all layers; 0 outside a model.</param>
/// <param name="UsedBytes">The memory that they take.</param>
public sealed record Device(string Name, string Kind, long MemoryBytes, double Speed, long Experts, long UsedBytes)
{
    internal static Device[] ListOf(nint model)
    {
        Native.mx_device_count(model, out long count);
        var devices = new Device[count];
        using var info = new mx_device_info();
        for (long index = 0; index < count; index++)
        {
            Native.mx_device_get_info(model, index, info);
            devices[index] = new(info.name, info.kind, info.memory_bytes, info.speed, info.experts, info.used_bytes);
        }
        return devices;
    }
}
