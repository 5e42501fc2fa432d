package io.mxinfer;

/**
 * A model's shape, and the memory that it needs.
 *
 * @param family the config's model_type, such as "mixtral"
 * @param instructionSet that of the CPU kernels, such as "avx2"
 * @param layers an encoder's and its decoder's together
 * @param encoderLayers 0 for a model with no encoder
 * @param sparseLayers the layers that have experts
 * @param hiddenSize the width of the residual stream
 * @param ffnSize the inner width of one expert
 * @param heads attention heads
 * @param kvHeads heads of keys and values
 * @param headSize the width of one head
 * @param experts in each sparse layer
 * @param expertsPerToken how many each token chooses
 * @param expertCapacity tokens that one expert serves; -1 if that is not fixed
 * @param vocabularySize the number of logits
 * @param contextLength the most tokens in a session
 * @param slidingWindow 0 if there is none
 * @param totalParameters all of the weights
 * @param activeParameters the weights that one token uses
 * @param storedBytes the checkpoint's size
 * @param weightBytes memory for the weights
 * @param workspaceBytes memory for one pass
 * @param kvBytesPerToken memory for each token that a session holds
 * @param minimumMemoryBytes the least memory limit that loads it, with its experts on disk
 * @param threads CPU threads
 * @param rank this process's rank
 * @param rankCount how many ranks share the experts
 */
public record ModelInfo(
    String family,
    String instructionSet,
    long layers,
    long encoderLayers,
    long sparseLayers,
    long hiddenSize,
    long ffnSize,
    long heads,
    long kvHeads,
    long headSize,
    long experts,
    long expertsPerToken,
    long expertCapacity,
    long vocabularySize,
    long contextLength,
    long slidingWindow,
    long totalParameters,
    long activeParameters,
    long storedBytes,
    long weightBytes,
    long workspaceBytes,
    long kvBytesPerToken,
    long minimumMemoryBytes,
    long threads,
    long rank,
    long rankCount) {

  static ModelInfo of(mx_model_info info) {
    return new ModelInfo(
        info.getFamily(),
        info.getInstruction_set(),
        info.getLayers(),
        info.getEncoder_layers(),
        info.getSparse_layers(),
        info.getHidden_size(),
        info.getFfn_size(),
        info.getHeads(),
        info.getKv_heads(),
        info.getHead_size(),
        info.getExperts(),
        info.getExperts_per_token(),
        info.getExpert_capacity(),
        info.getVocabulary_size(),
        info.getContext_length(),
        info.getSliding_window(),
        info.getTotal_parameters(),
        info.getActive_parameters(),
        info.getStored_bytes(),
        info.getWeight_bytes(),
        info.getWorkspace_bytes(),
        info.getKv_bytes_per_token(),
        info.getMinimum_memory_bytes(),
        info.getThreads(),
        info.getRank(),
        info.getRank_count());
  }
}
