namespace MxInfer;

/// <summary>A model's shape, and the memory that it needs.</summary>
/// <param name="Family">The config's model_type, such as "mixtral".</param>
/// <param name="InstructionSet">That of the CPU kernels, such as "avx2".</param>
/// <param name="Layers">An encoder's and its decoder's together.</param>
/// <param name="EncoderLayers">0 for a model with no encoder.</param>
/// <param name="SparseLayers">The layers that have experts.</param>
/// <param name="HiddenSize">The width of the residual stream.</param>
/// <param name="FfnSize">The inner width of one expert.</param>
/// <param name="Heads">Attention heads.</param>
/// <param name="KvHeads">Heads of keys and values.</param>
/// <param name="HeadSize">The width of one head.</param>
/// <param name="Experts">In each sparse layer.</param>
/// <param name="ExpertsPerToken">How many each token chooses.</param>
/// <param name="ExpertCapacity">Tokens that one expert serves; -1 if that is not fixed.</param>
/// <param name="VocabularySize">The number of logits.</param>
/// <param name="ContextLength">The most tokens in a session.</param>
/// <param name="SlidingWindow">0 if there is none.</param>
/// <param name="TotalParameters">All of the weights.</param>
/// <param name="ActiveParameters">The weights that one token uses.</param>
/// <param name="StoredBytes">The checkpoint's size.</param>
/// <param name="WeightBytes">Memory for the weights.</param>
/// <param name="WorkspaceBytes">Memory for one pass.</param>
/// <param name="KvBytesPerToken">Memory for each token that a session holds.</param>
/// <param name="MinimumMemoryBytes">The least memory limit that loads it, with its experts on disk.</param>
/// <param name="Threads">CPU threads.</param>
/// <param name="Rank">This process's rank.</param>
/// <param name="RankCount">How many ranks share the experts.</param>
public sealed record ModelInfo(
    string Family,
    string InstructionSet,
    long Layers,
    long EncoderLayers,
    long SparseLayers,
    long HiddenSize,
    long FfnSize,
    long Heads,
    long KvHeads,
    long HeadSize,
    long Experts,
    long ExpertsPerToken,
    long ExpertCapacity,
    long VocabularySize,
    long ContextLength,
    long SlidingWindow,
    long TotalParameters,
    long ActiveParameters,
    long StoredBytes,
    long WeightBytes,
    long WorkspaceBytes,
    long KvBytesPerToken,
    long MinimumMemoryBytes,
    long Threads,
    long Rank,
    long RankCount)
{
    internal static ModelInfo From(mx_model_info info) => new(
        info.family,
        info.instruction_set,
        info.layers,
        info.encoder_layers,
        info.sparse_layers,
        info.hidden_size,
        info.ffn_size,
        info.heads,
        info.kv_heads,
        info.head_size,
        info.experts,
        info.experts_per_token,
        info.expert_capacity,
        info.vocabulary_size,
        info.context_length,
        info.sliding_window,
        info.total_parameters,
        info.active_parameters,
        info.stored_bytes,
        info.weight_bytes,
        info.workspace_bytes,
        info.kv_bytes_per_token,
        info.minimum_memory_bytes,
        info.threads,
        info.rank,
        info.rank_count);
}
