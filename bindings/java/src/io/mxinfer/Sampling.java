package io.mxinfer;

import java.io.ByteArrayOutputStream;
import java.util.Map;
import java.util.function.Consumer;

/** How tokens are chosen, and when an answer ends. What is not set takes the checkpoint's value. */
public final class Sampling {
  /** The checkpoint's own settings, which are greedy unless it asks for sampling. */
  public static final Sampling DEFAULT = builder().build();

  private final Consumer<mx_sampling> settings;

  private Sampling(Consumer<mx_sampling> settings) {
    this.settings = settings;
  }

  /** Starts from the checkpoint's settings. */
  public static Builder builder() {
    return new Builder();
  }

  void applyTo(long session) {
    try (var struct = new mx_sampling()) {
      settings.accept(struct);
      Native.mx_session_set_sampling(session, struct);
    }
  }

  /** Collects settings. Their values are checked when a session is given them. */
  public static final class Builder {
    private Consumer<mx_sampling> settings = struct -> {};

    private Builder() {}

    /** Makes sampling random; 0 always takes the best token. */
    public Builder temperature(float temperature) {
      return with(struct -> struct.choose_temperature(temperature));
    }

    /** Keeps only this many of the best tokens; 0 turns that off. */
    public Builder topK(int count) {
      return with(struct -> struct.choose_top_k(count));
    }

    /** Keeps the best tokens whose probabilities add up to this; 1 turns that off. */
    public Builder topP(float probability) {
      return with(struct -> struct.setTop_p(probability));
    }

    /** Drops tokens less likely than this share of the best; 0 turns that off. */
    public Builder minP(float share) {
      return with(struct -> struct.choose_min_p(share));
    }

    /** Scales down the logits of tokens in the session; 1 turns that off. */
    public Builder repetitionPenalty(float penalty) {
      return with(struct -> struct.setRepetition_penalty(penalty));
    }

    /** Subtracts this from the logit of each token that is in the answer. */
    public Builder presencePenalty(float penalty) {
      return with(struct -> struct.setPresence_penalty(penalty));
    }

    /** Subtracts this for each time that a token occurs in the answer. */
    public Builder frequencyPenalty(float penalty) {
      return with(struct -> struct.setFrequency_penalty(penalty));
    }

    /** Makes the draws repeatable. */
    public Builder seed(long seed) {
      return with(struct -> struct.choose_seed(seed));
    }

    /** Sets whether the answer goes on past the checkpoint's end-of-sequence tokens. */
    public Builder ignoreEos(boolean ignore) {
      return with(struct -> struct.setIgnore_eos(ignore ? 1 : 0));
    }

    /** Limits the tokens in one answer. Negative: no limit. 0: the checkpoint's. */
    public Builder maxTokens(long count) {
      return with(struct -> struct.setMax_tokens(count));
    }

    /** Adds to these tokens' logits. Negative infinity forbids a token. */
    public Builder bias(Map<Integer, Float> amounts) {
      int[] tokens = amounts.keySet().stream().mapToInt(Integer::intValue).toArray();
      float[] values = new float[tokens.length];
      for (int i = 0; i < tokens.length; i++) {
        values[i] = amounts.get(tokens[i]);
      }
      return with(struct -> struct.set_bias(tokens, values, tokens.length));
    }

    /** Ends an answer at these tokens, besides the checkpoint's. */
    public Builder stopTokens(int... ids) {
      int[] tokens = ids.clone();
      return with(struct -> struct.set_stop_tokens(tokens, tokens.length));
    }

    /** Ends an answer just before any of these strings. */
    public Builder stopStrings(String... strings) {
      var joined = new ByteArrayOutputStream();
      int[] lengths = new int[strings.length];
      for (int i = 0; i < lengths.length; i++) {
        byte[] bytes = Utf8.encode(strings[i]);
        joined.writeBytes(bytes);
        lengths[i] = bytes.length;
      }
      byte[] text = joined.toByteArray();
      return with(struct -> struct.set_stop_strings(text, lengths, lengths.length));
    }

    /** Makes each answer one JSON value that fits this JSON Schema, unless it is cut short. */
    public Builder jsonSchema(String schema) {
      return with(struct -> struct.setJson_schema(schema));
    }

    /** Returns the settings so far. */
    public Sampling build() {
      return new Sampling(settings);
    }

    private Builder with(Consumer<mx_sampling> setting) {
      settings = settings.andThen(setting);
      return this;
    }
  }
}
