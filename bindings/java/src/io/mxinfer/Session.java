package io.mxinfer;

import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Flow;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/**
 * One sequence of tokens, for one thread at a time. Steps of different sessions that are pending at
 * the same time run as one batch.
 *
 * <p>Interrupting a thread cancels its step, evaluation, score or embedding. The call then throws
 * with {@link MxException.Code#CANCELLED}, the thread stays interrupted, and the session stays
 * usable.
 */
public final class Session implements AutoCloseable {
  private final Handle handle;
  private final StepQueue queue;
  private final Handle.Lease queueLease;
  private final ModelInfo info;
  private final AtomicBoolean closedByOwner = new AtomicBoolean();
  // The library has its own such guard, but that ends before a result has been copied.
  private final AtomicBoolean inUse = new AtomicBoolean();

  /** Sole use of the session, which it keeps from being freed. */
  private final class Claim implements AutoCloseable {
    private final Handle.Lease lease = handle.lease();
    final long address = lease.address;

    Claim() {
      if (inUse.getAndSet(true)) {
        lease.close();
        throw new MxException(
            MxException.Code.BUSY,
            "the session is in use by another thread, or has a step outstanding");
      }
    }

    void runInterruptibly(Runnable call) {
      new Cancellation(address).runInterruptibly(call);
    }

    @Override
    public void close() {
      inUse.set(false);
      lease.close();
    }
  }

  // The lease keeps the queue open for as long as the session lives.
  private Session(
      StepQueue queue, Handle.Lease queueLease, ModelInfo info, Consumer<long[]> create) {
    this.queue = queue;
    this.queueLease = queueLease;
    this.info = info;
    try {
      handle = new Handle("Session", create, freeing(queueLease, closedByOwner));
    } catch (RuntimeException failure) {
      queueLease.close();
      throw failure;
    }
    SessionCensus.opened();
  }

  static Session create(Model model, Sampling sampling, boolean traceRouting, String tenant) {
    Session session;
    try (var owner = model.handle.lease();
        var options = new mx_session_options()) {
      options.setTrace_routing(traceRouting ? 1 : 0);
      options.setTenant(tenant);
      session =
          new Session(
              model.queue,
              model.queue.handle.lease(),
              model.info(),
              out -> Native.mx_session_create(owner.address, options, out));
    }
    try {
      session.setSampling(sampling);
    } catch (RuntimeException failure) {
      session.close();
      throw failure;
    }
    return session;
  }

  // Static, since a cleaner that could reach the session would keep it from being collected.
  private static LongConsumer freeing(Handle.Lease queueLease, AtomicBoolean closedByOwner) {
    return address -> {
      Native.mx_session_free(address);
      queueLease.close();
      SessionCensus.freed(!closedByOwner.get());
    };
  }

  /** Returns a session in the same state. The two share KV memory until they differ. */
  public Session fork() {
    try (var claim = new Claim()) {
      return new Session(
          queue, queueLease.another(), info, out -> Native.mx_session_fork(claim.address, 0, out));
    }
  }

  /** Writes the tokens, KV cache, sampling settings and the answer's state, atomically. */
  public void save(Path path) {
    run(self -> Native.mx_session_save(self, path.toString()));
  }

  /** Replaces all of those with a saved session's. If that fails, nothing changes. */
  public void restore(Path path) {
    run(self -> Native.mx_session_restore(self, path.toString()));
  }

  /** Returns how many tokens there are, and where they came from. */
  public SessionInfo info() {
    try (var counts = new mx_session_info()) {
      run(self -> Native.mx_session_get_info(self, counts));
      return new SessionInfo(
          counts.getTokens(), counts.getAnswer_tokens(), counts.getReused_tokens());
    }
  }

  /** Replaces all sampling settings, and starts the random draws anew. */
  public void setSampling(Sampling sampling) {
    run(sampling::applyTo);
  }

  /** Makes each later step, evaluation and score fail after this long. Null removes the limit. */
  public void setTimeout(Duration timeout) {
    run(self -> Native.mx_session_set_timeout(self, Calls.milliseconds(timeout)));
  }

  /** Adds text, which the next step runs. The first gets BOS if the tokenizer's sequences do. */
  public void append(String text, TextOption... options) {
    byte[] data = Utf8.encode(text);
    run(self -> Native.mx_session_append_text(self, data, data.length, TextOption.flags(options)));
  }

  /** Adds ids, which the next step runs. */
  public void append(int... ids) {
    run(self -> Native.mx_session_append_ids(self, ids, ids.length));
  }

  /**
   * Replaces the tokens with a conversation, whose reply the next steps give. Tokens that stay the
   * same are not run again, so give the whole conversation at each turn.
   */
  public void setChat(List<Message> messages) {
    setChat(messages.stream().map(Message::json).collect(Collectors.joining(",", "[", "]")));
  }

  /** Does the same for a request as JSON in the OpenAI shape, which may have tools. */
  public void setChat(String request) {
    byte[] data = Utf8.encode(request);
    run(self -> Native.mx_session_set_chat(self, data, data.length));
  }

  /** Returns the assistant's message so far, with any tool calls, for the next turn's messages. */
  public Message reply() {
    try (var claim = new Claim()) {
      byte[] json = Calls.bytes(out -> Native.mx_session_get_reply(claim.address, out));
      return new Message(Utf8.decode(json));
    }
  }

  /** Ends an encoder's source. The decoder starts with the checkpoint's own first token. */
  public void endSource() {
    endSource(-1);
  }

  /** Ends an encoder's source. The decoder starts with this token. */
  public void endSource(int firstId) {
    run(self -> Native.mx_session_end_source(self, firstId));
  }

  /** Runs the pending input, then chooses the next token and appends it. */
  public Token step() {
    try (var claim = new Claim();
        var token = new mx_token()) {
      claim.runInterruptibly(() -> Native.mx_session_step(claim.address, token));
      return Token.of(token);
    }
  }

  /** Starts a step that completes on the common pool; see {@link #stepAsync(Executor)}. */
  public CompletableFuture<Token> stepAsync() {
    return stepAsync(ForkJoinPool.commonPool());
  }

  /**
   * Starts a step that needs no thread of its own. Cancelling the future cancels the step, and the
   * session is then busy for about one layer's time.
   */
  public CompletableFuture<Token> stepAsync(Executor executor) {
    var future = new CompletableFuture<Token>();
    submit(
        Objects.requireNonNull(executor),
        step -> future.whenComplete((token, failure) -> step.request()),
        (token, failure) -> {
          if (failure == null) {
            future.complete(token);
          } else {
            future.completeExceptionally(failure);
          }
        });
    return future;
  }

  /** Returns the tokens of one answer. Each step runs when the stream asks for its token. */
  public Stream<Token> stream() {
    return stream(() -> {});
  }

  Stream<Token> stream(Runnable atEnd) {
    var answer =
        new Spliterators.AbstractSpliterator<Token>(Long.MAX_VALUE, Spliterator.ORDERED) {
          private boolean ended;

          @Override
          public boolean tryAdvance(Consumer<? super Token> action) {
            if (ended) {
              return false;
            }
            Token token = step();
            ended = token.isLast();
            if (ended) {
              atEnd.run();
            }
            action.accept(token);
            return true;
          }
        };
    return StreamSupport.stream(answer, false);
  }

  /** Publishes one answer on the common pool; see {@link #publisher(Executor)}. */
  public Flow.Publisher<Token> publisher() {
    return publisher(ForkJoinPool.commonPool());
  }

  /** Publishes the tokens of one answer, stepping only on demand and with no thread of its own. */
  public Flow.Publisher<Token> publisher(Executor executor) {
    Objects.requireNonNull(executor);
    return subscriber -> new TokenSubscription(this, executor, subscriber).start();
  }

  /** Runs the pending input and chooses nothing: for reading {@link #logits}. */
  public void evaluate() {
    try (var claim = new Claim()) {
      claim.runInterruptibly(() -> Native.mx_session_evaluate(claim.address));
    }
  }

  /** Appends the ids, and returns the log-probability of each after all that precedes it. */
  public float[] score(int... ids) {
    float[] logprobs = new float[ids.length];
    try (var claim = new Claim()) {
      claim.runInterruptibly(
          () -> Native.mx_session_score(claim.address, ids, ids.length, logprobs));
    }
    return logprobs;
  }

  /** Returns the encoder's output for the source, and leaves the session as it is. */
  public float[] embed(Pooling pooling) {
    try (var claim = new Claim()) {
      Consumer<long[]> call = out -> Native.mx_session_embed(claim.address, pooling.value, out);
      byte[] values = Calls.bytes(out -> claim.runInterruptibly(() -> call.accept(out)));
      return Calls.floats(Calls.wrap(values));
    }
  }

  /** Returns a copy of the logits from the last step, evaluation or score. */
  public float[] logits() {
    float[] logits = new float[Math.toIntExact(info.vocabularySize())];
    logits(FloatBuffer.wrap(logits));
    return logits;
  }

  /** Puts those logits in a buffer, which may be direct, at its position. */
  public void logits(FloatBuffer target) {
    long[] address = new long[1];
    try (var claim = new Claim()) {
      long count = Calls.output(out -> Native.mx_session_get_logits(claim.address, address, out));
      target.put(Calls.view(address[0], count * Float.BYTES).asFloatBuffer());
    }
  }

  /** Returns the likeliest tokens under those logits, with their log-probabilities. */
  public Ranking topLogprobs(int count) {
    Objects.checkIndex(count, info.vocabularySize() + 1);
    var top = new Ranking(new int[count], new float[count]);
    run(self -> Native.mx_session_get_top_logprobs(self, count, top.ids(), top.values()));
    return top;
  }

  /** Returns a copy of every id so far. */
  public int[] tokens() {
    long[] address = new long[1];
    try (var claim = new Claim()) {
      long count = Calls.output(out -> Native.mx_session_get_tokens(claim.address, address, out));
      return Calls.ints(Calls.view(address[0], count * Integer.BYTES));
    }
  }

  /** Returns the experts that a token was routed to, and their weights, layer by sparse layer. */
  public Ranking trace(long position) {
    int count = Math.toIntExact(info.sparseLayers() * info.expertsPerToken());
    var trace = new Ranking(new int[count], new float[count]);
    run(self -> Native.mx_session_get_trace(self, position, count, trace.ids(), trace.values()));
    return trace;
  }

  /** Keeps the first {@code length} tokens. */
  public void rewind(long length) {
    run(self -> Native.mx_session_rewind(self, length));
  }

  /** Makes the call in progress, or else the next one, fail. Safe from any thread. */
  public void cancel() {
    try (var lease = handle.leaseIfOpen()) {
      if (lease != null) {
        Native.mx_session_cancel(lease.address);
      }
    }
  }

  /** Cancels a call in progress, and frees the session when that has ended. */
  @Override
  public void close() {
    closedByOwner.set(true);
    cancel();
    handle.close();
  }

  /** Starts a step. The session is free again by the time the receiver gets its result. */
  void submit(
      Executor executor,
      Consumer<Cancellation> beforeStart,
      BiConsumer<Token, RuntimeException> receiver) {
    var claim = new Claim();
    var cancellation = new Cancellation(claim.address);
    Runnable release =
        () -> {
          cancellation.lapse();
          claim.close();
        };
    try {
      beforeStart.accept(cancellation);
      queue.submit(
          claim.address,
          (token, failure) -> {
            release.run();
            try {
              executor.execute(() -> receiver.accept(token, failure));
            } catch (RejectedExecutionException rejected) {
              receiver.accept(null, rejected);
            }
          });
    } catch (RuntimeException failure) {
      release.run();
      throw failure;
    }
  }

  private void run(LongConsumer call) {
    try (var claim = new Claim()) {
      call.accept(claim.address);
    }
  }
}
