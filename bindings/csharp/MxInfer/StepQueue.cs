namespace MxInfer;

/// <summary>One mx_queue, and at most one thread, serve all of a model's asynchronous steps.</summary>
internal sealed class StepQueue : IDisposable
{
    private const int Capacity = 1 << 16;
    private const int IdleMilliseconds = 1000;

    private readonly nint _address;
    private readonly Dictionary<nint, TaskCompletionSource<Token>> _steps = [];
    private bool _receiving;

    public StepQueue(nint model)
    {
        Native.mx_queue_create(model, Capacity, out _address);
        Handle = new(nameof(Model), _address, Native.mx_queue_free);
    }

    /// <summary>Each session holds a lease on it, so it is valid while any step is outstanding.</summary>
    public NativeHandle Handle { get; }

    public Task<Token> Submit(nint session)
    {
        // The caller's code must not run on the queue's thread, where it would hold up every stream.
        var step = new TaskCompletionSource<Token>(TaskCreationOptions.RunContinuationsAsynchronously);
        lock (_steps)
        {
            if (!_receiving)
            {
                new Thread(Receive) { Name = "MxInfer", IsBackground = true }.UnsafeStart();
                _receiving = true;
            }
            Native.submit_one(_address, session);
            _steps.Add(session, step);
            if (_steps.Count == 1)
            {
                Monitor.Pulse(_steps);
            }
        }
        return step.Task;
    }

    public void Dispose() => Handle.Dispose();

    private void Receive()
    {
        using var completion = new mx_completion();
        using var token = new mx_token();
        while (AwaitSteps())
        {
            Native.mx_queue_wait(_address, -1, completion, token);
            TaskCompletionSource<Token> step = TakeStep(completion.session);
            try
            {
                completion.throw_if_failed();
                step.SetResult(Token.From(token));
            }
            catch (Exception failure)
            {
                step.SetException(failure);
            }
        }
    }

    private TaskCompletionSource<Token> TakeStep(nint session)
    {
        lock (_steps)
        {
            _steps.Remove(session, out TaskCompletionSource<Token>? step);
            return step!;
        }
    }

    private bool AwaitSteps()
    {
        lock (_steps)
        {
            if (_steps.Count == 0)
            {
                Monitor.Wait(_steps, IdleMilliseconds);
            }
            return _receiving = _steps.Count > 0;
        }
    }
}
