using System.Runtime.CompilerServices;
using System.Text.Json.Nodes;

namespace MxInfer;

/// <summary>
/// One sequence of tokens, for one thread or task at a time. Steps of different sessions that are
/// pending at the same time run as one batch. A cancelled call leaves the session usable.
/// </summary>
public sealed class Session : IDisposable
{
    // The KV cache grows by this many tokens at a time.
    private const int TokensInPage = 64;

    private readonly NativeHandle _handle;
    private readonly StepQueue _queue;
    private readonly ModelInfo _info;
    // The library has its own such guard, but that ends before a result has been copied.
    private bool _inUse;

    private Session(StepQueue queue, ModelInfo info, Func<nint> create)
    {
        _queue = queue;
        _info = info;
        _handle = Open(queue.Handle.TakeIfAlive(), info, create);
    }

    internal static Session Create(Model model, Sampling? sampling, bool traceRouting, string? tenant)
    {
        using var owner = model.Handle.Take();
        using var queue = model.Queue.Handle.Take();
        using var options = new mx_session_options { trace_routing = traceRouting ? 1 : 0 };
        options.tenant = tenant;
        var session = new Session(model.Queue, model.Info, () =>
        {
            Native.mx_session_create(owner, options, out nint address);
            return address;
        });
        try
        {
            session.SetSampling(sampling ?? new Sampling());
            return session;
        }
        catch
        {
            session.Dispose();
            throw;
        }
    }

    /// <summary>Gives a session in the same state. The two share KV memory until they differ.</summary>
    public Session Fork()
    {
        using var self = new Claim(this, default);
        return new Session(_queue, _info, () =>
        {
            Native.mx_session_fork(self, 0, out nint address);
            return address;
        });
    }

    /// <summary>Writes the tokens, KV cache, sampling settings and the answer's state, atomically.</summary>
    public void Save(string path)
    {
        using var self = new Claim(this, default);
        Native.mx_session_save(self, path);
    }

    /// <summary>Replaces all of those with a saved session's. If that fails, nothing changes.</summary>
    public void Restore(string path)
    {
        using var self = new Claim(this, default);
        Native.mx_session_restore(self, path);
    }

    /// <summary>Gives how many tokens there are, and where they came from.</summary>
    public SessionInfo GetInfo()
    {
        using var self = new Claim(this, default);
        using var info = new mx_session_info();
        Native.mx_session_get_info(self, info);
        return new SessionInfo(info.tokens, info.answer_tokens, info.reused_tokens);
    }

    /// <summary>Replaces all sampling settings, and starts the random draws anew.</summary>
    public void SetSampling(Sampling sampling)
    {
        ArgumentNullException.ThrowIfNull(sampling);
        using var self = new Claim(this, default);
        sampling.ApplyTo(self);
    }

    /// <summary>Makes each later step, evaluation and score fail after this long. Null removes that.</summary>
    public void SetTimeout(TimeSpan? timeout)
    {
        using var self = new Claim(this, default);
        Native.mx_session_set_timeout(self, Values.Milliseconds(timeout));
    }

    /// <summary>Adds text, which the next step runs. The first gets BOS if the tokenizer's sequences do.</summary>
    public void Append(string text, TextOptions options = TextOptions.None)
    {
        using var self = new Claim(this, default);
        byte[] data = Utf8.Encode(text);
        Native.mx_session_append_text(self, data, data.Length, (int)options);
    }

    /// <summary>Adds ids, which the next step runs.</summary>
    public void Append(params ReadOnlySpan<int> ids)
    {
        using var self = new Claim(this, default);
        Native.mx_session_append_ids(self, ids, ids.Length);
    }

    /// <summary>
    /// Replaces the tokens with a conversation, whose reply the next steps give. Tokens that stay the
    /// same are not run again, so give the whole conversation at each turn.
    /// </summary>
    /// <param name="conversation">In the OpenAI shape: messages, or a request that may have tools.</param>
    public void SetChat(JsonNode conversation)
    {
        using var self = new Claim(this, default);
        byte[] data = Utf8.Encode(conversation);
        Native.mx_session_set_chat(self, data, data.Length);
    }

    /// <summary>Gives the assistant's message so far, with any tool calls, for the next turn's messages.</summary>
    public JsonObject GetReply()
    {
        using var self = new Claim(this, default);
        Native.mx_session_get_reply(self, out nint message);
        return JsonNode.Parse(Values.Take<byte>(message))!.AsObject();
    }

    /// <summary>Ends an encoder's source. The decoder starts with this token, or the checkpoint's own.</summary>
    public void EndSource(int? firstId = null)
    {
        using var self = new Claim(this, default);
        Native.mx_session_end_source(self, firstId ?? -1);
    }

    /// <summary>Runs the pending input, then chooses the next token and appends it.</summary>
    public Token Step(CancellationToken cancellationToken = default)
    {
        using var self = new Claim(this, cancellationToken);
        using var token = new mx_token();
        Native.mx_session_step(self, token);
        return Token.From(token);
    }

    /// <summary>Like <see cref="Step"/>, but needs no thread of its own.</summary>
    public async ValueTask<Token> StepAsync(CancellationToken cancellationToken = default)
    {
        using var self = new Claim(this, cancellationToken);
        return await _queue.Submit(self).ConfigureAwait(false);
    }

    /// <summary>Steps until the answer ends.</summary>
    public IEnumerable<Token> Stream(CancellationToken cancellationToken = default)
    {
        for (Token token = default; !token.IsLast;)
        {
            yield return token = Step(cancellationToken);
        }
    }

    /// <summary>Steps until the answer ends, with no thread of its own.</summary>
    public async IAsyncEnumerable<Token> StreamAsync(
        [EnumeratorCancellation] CancellationToken cancellationToken = default)
    {
        for (Token token = default; !token.IsLast;)
        {
            yield return token = await StepAsync(cancellationToken).ConfigureAwait(false);
        }
    }

    /// <summary>Runs the pending input and chooses nothing: for reading the logits.</summary>
    public void Evaluate(CancellationToken cancellationToken = default)
    {
        using var self = new Claim(this, cancellationToken);
        Native.mx_session_evaluate(self);
    }

    /// <summary>Appends the ids, and gives the log-probability of each after all that precedes it.</summary>
    public float[] Score(ReadOnlySpan<int> ids, CancellationToken cancellationToken = default)
    {
        using var self = new Claim(this, cancellationToken);
        var logprobs = new float[ids.Length];
        Native.mx_session_score(self, ids, ids.Length, logprobs);
        return logprobs;
    }

    /// <summary>Gives the encoder's output for the source, and leaves the session as it is.</summary>
    public float[] Embed(Pooling pooling = Pooling.Mean, CancellationToken cancellationToken = default)
    {
        using var self = new Claim(this, cancellationToken);
        Native.mx_session_embed(self, (int)pooling, out nint values);
        return Values.Take<float>(values);
    }

    /// <summary>Gives a copy of the logits from the last step, evaluation or score.</summary>
    public float[] GetLogits()
    {
        var logits = new float[_info.VocabularySize];
        GetLogits(logits);
        return logits;
    }

    /// <summary>Copies those logits to a span that has room for the whole vocabulary.</summary>
    public void GetLogits(Span<float> destination)
    {
        using var self = new Claim(this, default);
        Native.mx_session_get_logits(self, out nint logits, out long count);
        Values.View<float>(logits, count).CopyTo(destination);
    }

    /// <summary>Gives the likeliest tokens under those logits, best first.</summary>
    public (int[] Ids, float[] Logprobs) GetTopLogprobs(int count)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(count);
        ArgumentOutOfRangeException.ThrowIfGreaterThan(count, _info.VocabularySize);
        using var self = new Claim(this, default);
        var (ids, logprobs) = (new int[count], new float[count]);
        Native.mx_session_get_top_logprobs(self, count, ids, logprobs);
        return (ids, logprobs);
    }

    /// <summary>Gives a copy of every id so far.</summary>
    public int[] GetTokens()
    {
        using var self = new Claim(this, default);
        Native.mx_session_get_tokens(self, out nint ids, out long count);
        return Values.View<int>(ids, count).ToArray();
    }

    /// <summary>Gives the experts that a token was routed to, and their weights, layer by sparse layer.</summary>
    public (int[] Experts, float[] Weights) GetTrace(long position)
    {
        using var self = new Claim(this, default);
        long count = _info.SparseLayers * _info.ExpertsPerToken;
        var (experts, weights) = (new int[count], new float[count]);
        Native.mx_session_get_trace(self, position, count, experts, weights);
        return (experts, weights);
    }

    /// <summary>Keeps the first <paramref name="length"/> tokens.</summary>
    public void Rewind(long length)
    {
        using var self = new Claim(this, default);
        Native.mx_session_rewind(self, length);
    }

    /// <summary>Cancels the call in progress, or else the next one. Safe from any thread.</summary>
    public void Cancel()
    {
        using var self = _handle.TakeIfAlive();
        Native.mx_session_cancel(self);
    }

    /// <summary>Cancels a call in progress, and frees the session when that has ended.</summary>
    public void Dispose()
    {
        Cancel();
        _handle.Dispose();
    }

    // The lease keeps the queue open for as long as the session lives.
    private static NativeHandle Open(NativeHandle.Lease queue, ModelInfo info, Func<nint> create)
    {
        nint session;
        try
        {
            session = create();
        }
        catch
        {
            queue.Dispose();
            throw;
        }

        // The collector cannot see native memory, and might otherwise never reclaim dropped sessions.
        long bytes = TokensInPage * info.KvBytesPerToken + sizeof(float) * info.VocabularySize;
        GC.AddMemoryPressure(bytes);
        return new NativeHandle(nameof(Session), session, address =>
        {
            Native.mx_session_free(address);
            queue.Dispose();
            GC.RemoveMemoryPressure(bytes);
        });
    }

    /// <summary>Sole use of the session, during which the token cancels its calls.</summary>
    private readonly struct Claim : IDisposable
    {
        private readonly Session _session;
        private readonly NativeHandle.Lease _lease;
        private readonly CancellationTokenRegistration _registration;
        private readonly CancellationToken _cancellationToken;

        public Claim(Session session, CancellationToken cancellationToken)
        {
            cancellationToken.ThrowIfCancellationRequested();
            _session = session;
            _cancellationToken = cancellationToken;
            _lease = session._handle.Take();
            if (Interlocked.Exchange(ref session._inUse, true))
            {
                _lease.Dispose();
                throw new MxException(
                    ErrorCode.Busy, "the session is in use by another thread, or has a step outstanding");
            }
            _registration = cancellationToken.UnsafeRegister(static state => ((Session)state!).Cancel(), session);
        }

        public static implicit operator nint(Claim claim) => claim._lease;

        public void Dispose()
        {
            _registration.Dispose();
            if (_cancellationToken.IsCancellationRequested)
            {
                Native.forget_cancel(_lease);
            }
            Volatile.Write(ref _session._inUse, false);
            _lease.Dispose();
        }
    }
}
