package io.mxinfer;

/**
 * Tokens with their log-probabilities, or experts with their weights.
 *
 * @param ids the tokens or experts, best first
 * @param values the value of each
 */
public record Ranking(int[] ids, float[] values) {}
