namespace MxInfer;

/// <summary>One generated token.</summary>
/// <param name="Id">Its number in the vocabulary.</param>
/// <param name="Logprob">Its log-probability under the model itself, before any sampling stage.</param>
/// <param name="Text">Whole characters; empty while one, or a possible stop string, is unfinished.</param>
/// <param name="Finish">Why the answer ends with it, if it does.</param>
/// <param name="Reasoning">In a chat reply, what the model thinks before it answers; Text is the rest.</param>
public readonly record struct Token(int Id, float Logprob, string Text, Finish Finish, string Reasoning)
{
    /// <summary>Whether the answer ends with this token.</summary>
    public bool IsLast => Finish != Finish.None;

    internal static Token From(mx_token token) =>
        new(token.id, token.logprob, token.whole_text(), (Finish)token.finish, token.whole_reasoning());
}
