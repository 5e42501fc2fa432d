namespace MxInfer;

/// <summary>Counts of a session's tokens.</summary>
/// <param name="Tokens">All of them.</param>
/// <param name="AnswerTokens">The last ones, which steps have chosen.</param>
/// <param name="ReusedTokens">Those that came from the prefix cache instead of being run.</param>
public readonly record struct SessionInfo(long Tokens, long AnswerTokens, long ReusedTokens);
