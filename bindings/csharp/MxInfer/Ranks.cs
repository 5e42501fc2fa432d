namespace MxInfer;

/// <summary>Makes a process one of several that share a model's experts.</summary>
public sealed record Ranks
{
    /// <summary>This process's number, from 0.</summary>
    public int Rank { get; init; }
    /// <summary>How many there are. With 0, both come from what torchrun, mpirun or Slurm set.</summary>
    public int Count { get; init; }
    /// <summary>A folder that every rank can write to. Default: MX_RENDEZVOUS, or the launcher's job's.</summary>
    public string? Rendezvous { get; init; }
    /// <summary>The interface to listen on, such as "eth0". Default: loopback.</summary>
    public string? NetworkInterface { get; init; }
    /// <summary>How long to wait for a rank to join or to answer. Default: a minute.</summary>
    public TimeSpan? Timeout { get; init; }

    internal void ApplyTo(mx_model_options options)
    {
        using var native = new mx_rank_options { rank = Rank, count = Count };
        native.rendezvous = Rendezvous;
        native.network_interface = NetworkInterface;
        native.timeout_milliseconds = Values.Milliseconds(Timeout);
        options.set_ranks(native);
    }
}
