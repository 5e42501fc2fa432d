package io.mxinfer;

/**
 * What a model's sessions hold now.
 *
 * @param sessions how many are open
 * @param kvBytes the KV memory of sessions and the prefix cache; a shared page counts once
 * @param prefixCacheBytes the part of that which later sessions can reuse
 */
public record Usage(long sessions, long kvBytes, long prefixCacheBytes) {}
