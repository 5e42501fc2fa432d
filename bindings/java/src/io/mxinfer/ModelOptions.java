package io.mxinfer;

import java.nio.file.Path;
import java.util.Objects;
import java.util.function.Consumer;

/** How a model is loaded. See mx_model_options in mx.h for the details of each setting. */
public final class ModelOptions {
  /** Weights as stored, on all of the CPU's cores. */
  public static final ModelOptions DEFAULT = builder().build();

  private final Consumer<mx_model_options> settings;
  private final ExpertMap expertMap;
  private final LoadProgress progress;
  private final boolean mayNeedPlugins;

  private ModelOptions(Builder builder) {
    settings = builder.settings;
    expertMap = builder.expertMap;
    progress = builder.progress;
    mayNeedPlugins = builder.mayNeedPlugins;
  }

  /** Starts from the defaults. */
  public static Builder builder() {
    return new Builder();
  }

  void withStruct(Consumer<mx_model_options> call) {
    if (mayNeedPlugins) {
      NativeLibrary.unpackPlugins();
    }
    try (var map = expertMap == null ? null : expertMap.handle.lease();
        var struct = new mx_model_options()) {
      settings.accept(struct);
      struct.setExpert_map(map == null ? 0 : map.address);
      struct.set_progress(Calls.interruptible(progress));
      call.accept(struct);
    }
  }

  /** Collects settings. Their values are checked when a model is loaded. */
  public static final class Builder {
    private Consumer<mx_model_options> settings = struct -> {};
    private ExpertMap expertMap;
    private LoadProgress progress = (done, total) -> {};
    private boolean mayNeedPlugins;

    private Builder() {}

    /** Rounds the weights while loading. Default: as stored. */
    public Builder weights(Weights weights) {
      return with(struct -> struct.setWeights(weights.value));
    }

    /** Sets how the KV cache is kept. Default: F16. */
    public Builder kv(KvType type) {
      return with(struct -> struct.setKv(type.value));
    }

    /** Sets the number of CPU threads. Default: one for each physical core. */
    public Builder threads(int count) {
      return with(struct -> struct.setThreads(count));
    }

    /** Limits the tokens in one forward pass. Default: 512, or 4,096 on a GPU. */
    public Builder maxBatchTokens(int count) {
      return with(struct -> struct.setMax_batch_tokens(count));
    }

    /** Limits the tokens in a session. Default: the checkpoint's limit. */
    public Builder contextLength(long tokens) {
      return with(struct -> struct.setContext_length(tokens));
    }

    /** Limits the host memory for weights, workspace and KV caches together. */
    public Builder memoryLimit(long bytes) {
      return with(struct -> struct.setMemory_limit(bytes));
    }

    /** Names where experts may live, such as "cpu:0,cuda:0". Default: "cpu:0". */
    public Builder devices(String names) {
      mayNeedPlugins = true;
      return with(struct -> struct.setDevices(names));
    }

    /** Limits the tokens that an encoder's expert serves; a negative count removes the limit. */
    public Builder expertCapacity(long tokens) {
      return with(struct -> struct.setExpert_capacity(tokens));
    }

    /** Limits each expert to this multiple of an even share of the tokens. */
    public Builder capacityFactor(double factor) {
      return with(struct -> struct.setCapacity_factor(factor));
    }

    /** Makes this process one of several that share the experts. */
    public Builder ranks(Ranks ranks) {
      mayNeedPlugins = true;
      return with(ranks::applyTo);
    }

    /** Sets whether weights are made up from config.json alone, for timing. */
    public Builder randomWeights(boolean random) {
      return with(struct -> struct.setRandom_weights(random ? 1 : 0));
    }

    /** Limits the KV memory kept for sessions that start alike; a negative size keeps none. */
    public Builder prefixCacheBytes(long bytes) {
      return with(struct -> struct.setPrefix_cache_bytes(bytes));
    }

    /** Uses this Jinja source in place of the model's own chat format. */
    public Builder chatTemplate(String source) {
      return with(struct -> struct.setChat_template(source));
    }

    /** Merges the PEFT LoRA adapter in this folder into the weights. */
    public Builder adapter(Path folder) {
      return with(struct -> struct.setAdapter(folder.toString()));
    }

    /** Sets where experts start out. The map must still be open when the model is loaded. */
    public Builder expertMap(ExpertMap map) {
      expertMap = map;
      return this;
    }

    /** Follows the loading. */
    public Builder progress(LoadProgress listener) {
      progress = Objects.requireNonNull(listener);
      return this;
    }

    /** Returns the settings so far. */
    public ModelOptions build() {
      return new ModelOptions(this);
    }

    private Builder with(Consumer<mx_model_options> setting) {
      settings = settings.andThen(setting);
      return this;
    }
  }
}
