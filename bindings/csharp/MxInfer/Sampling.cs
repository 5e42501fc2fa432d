namespace MxInfer;

/// <summary>How tokens are chosen, and when an answer ends. Null takes the checkpoint's value.</summary>
public sealed record Sampling
{
    /// <summary>Makes sampling random; 0 always takes the best token.</summary>
    public float? Temperature { get; init; }
    /// <summary>Keeps only this many of the best tokens; 0 turns that off.</summary>
    public int? TopK { get; init; }
    /// <summary>Keeps the best tokens whose probabilities add up to this; 1 turns that off.</summary>
    public float? TopP { get; init; }
    /// <summary>Drops tokens less likely than this share of the best; 0 turns that off.</summary>
    public float? MinP { get; init; }
    /// <summary>Scales down the logits of tokens in the session; 1 turns that off.</summary>
    public float? RepetitionPenalty { get; init; }
    /// <summary>Subtracted from the logit of each token that is in the answer.</summary>
    public float PresencePenalty { get; init; }
    /// <summary>Subtracted for each time that a token occurs in the answer.</summary>
    public float FrequencyPenalty { get; init; }
    /// <summary>Makes the draws repeatable.</summary>
    public long? Seed { get; init; }
    /// <summary>Whether the answer goes on past the checkpoint's end-of-sequence tokens.</summary>
    public bool IgnoreEos { get; init; }
    /// <summary>The most tokens in one answer. Negative: no limit. 0: the checkpoint's.</summary>
    public long? MaxTokens { get; init; }
    /// <summary>Added to these tokens' logits. Negative infinity forbids a token.</summary>
    public IReadOnlyDictionary<int, float>? Bias { get; init; }
    /// <summary>Tokens that end an answer, besides the checkpoint's.</summary>
    public IReadOnlyList<int> StopTokens { get; init; } = [];
    /// <summary>An answer ends just before any of these.</summary>
    public IReadOnlyList<string> StopStrings { get; init; } = [];
    /// <summary>Makes each answer one JSON value that fits this schema, unless it is cut short.</summary>
    public string? JsonSchema { get; init; }

    internal void ApplyTo(nint session)
    {
        using var native = new mx_sampling
        {
            top_p = TopP ?? 0,
            repetition_penalty = RepetitionPenalty ?? 0,
            presence_penalty = PresencePenalty,
            frequency_penalty = FrequencyPenalty,
            ignore_eos = IgnoreEos ? 1 : 0,
            max_tokens = MaxTokens ?? 0,
        };
        native.json_schema = JsonSchema;
        IfSet(Temperature, native.choose_temperature);
        IfSet(TopK, native.choose_top_k);
        IfSet(MinP, native.choose_min_p);
        IfSet(Seed, native.choose_seed);

        KeyValuePair<int, float>[] bias = Bias?.ToArray() ?? [];
        native.set_bias([.. bias.Select(b => b.Key)], [.. bias.Select(b => b.Value)], bias.Length);
        int[] tokens = [.. StopTokens];
        native.set_stop_tokens(tokens, tokens.Length);
        byte[][] strings = [.. StopStrings.Select(Utf8.Encode)];
        native.set_stop_strings(
            [.. strings.SelectMany(s => s)], [.. strings.Select(s => s.Length)], strings.Length);
        Native.mx_session_set_sampling(session, native);
    }

    private static void IfSet<T>(T? value, Action<T> choose) where T : struct
    {
        if (value is { } given)
        {
            choose(given);
        }
    }
}
