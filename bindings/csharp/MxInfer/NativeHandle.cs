using System.Runtime.InteropServices;

namespace MxInfer;

/// <summary>One of the library's objects, freed once it is disposed or collected and not in use.</summary>
internal sealed class NativeHandle : SafeHandle
{
    private readonly string _name;
    private readonly Action<nint> _free;
    // A SafeHandle goes on giving leases after Dispose, for as long as an earlier one is held.
    private volatile bool _disposed;

    public NativeHandle(string name, nint address, Action<nint> free) : base(0, ownsHandle: true)
    {
        _name = name;
        _free = free;
        SetHandle(address);
    }

    public override bool IsInvalid => handle == 0;

    /// <summary>Keeps the address valid until it is disposed, which must happen only once.</summary>
    internal readonly struct Lease(NativeHandle? owner) : IDisposable
    {
        public nint Address => owner?.handle ?? 0;

        public static implicit operator nint(Lease lease) => lease.Address;

        public void Dispose() => owner?.DangerousRelease();
    }

    public Lease Take() => _disposed ? throw new ObjectDisposedException(_name) : TakeEvenIfDisposed();

    /// <summary>Gives a lease on the null address once the object has been freed.</summary>
    public Lease TakeIfAlive()
    {
        try
        {
            return IsClosed ? default : TakeEvenIfDisposed();
        }
        catch (ObjectDisposedException)
        {
            return default;
        }
    }

    protected override void Dispose(bool disposing)
    {
        _disposed = true;
        base.Dispose(disposing);
    }

    protected override bool ReleaseHandle()
    {
        _free(handle);
        return true;
    }

    private Lease TakeEvenIfDisposed()
    {
        bool taken = false;
        DangerousAddRef(ref taken);
        return new Lease(this);
    }
}
