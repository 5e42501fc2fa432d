namespace MxInfer;

/// <summary>What a model's sessions hold now.</summary>
/// <param name="Sessions">How many are open.</param>
/// <param name="KvBytes">The KV memory of sessions and the prefix cache; a shared page counts once.</param>
/// <param name="PrefixCacheBytes">The part of that which later sessions can reuse.</param>
public readonly record struct Usage(long Sessions, long KvBytes, long PrefixCacheBytes);
