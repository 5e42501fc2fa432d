package io.mxinfer;

/**
 * Counts of a session's tokens.
 *
 * @param tokens all of them
 * @param answerTokens the last ones, which steps have chosen
 * @param reusedTokens those that came from the prefix cache instead of being run
 */
public record SessionInfo(long tokens, long answerTokens, long reusedTokens) {}
