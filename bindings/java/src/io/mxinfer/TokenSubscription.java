package io.mxinfer;

import java.util.concurrent.Executor;
import java.util.concurrent.Flow;
import java.util.concurrent.atomic.AtomicLong;

/** Steps a session once for each token that the subscriber asks for, and never ahead of that. */
final class TokenSubscription implements Flow.Subscription {
  private final Session session;
  private final Executor executor;
  private final Flow.Subscriber<? super Token> subscriber;
  // Whoever raises this from 0 starts a step. It starts at 1, which onSubscribe holds.
  private final AtomicLong demand = new AtomicLong(1);
  private volatile Cancellation step;
  private volatile boolean cancelled;
  private volatile RuntimeException misuse;

  TokenSubscription(Session session, Executor executor, Flow.Subscriber<? super Token> subscriber) {
    this.session = session;
    this.executor = executor;
    this.subscriber = subscriber;
  }

  void start() {
    subscriber.onSubscribe(this);
    stepIfWanted();
  }

  @Override
  public void request(long count) {
    if (count <= 0) {
      misuse = new IllegalArgumentException("a request must be positive, not " + count);
    }
    long added = Math.max(count, 1);
    if (demand.getAndUpdate(n -> n + added < 0 ? Long.MAX_VALUE : n + added) == 0) {
      step();
    }
  }

  @Override
  public void cancel() {
    cancelled = true;
    Cancellation current = step;
    if (current != null) {
      current.request();
    }
  }

  private void stepIfWanted() {
    if (demand.decrementAndGet() > 0) {
      step();
    }
  }

  private void step() {
    if (cancelled) {
      return;
    }
    if (misuse != null) {
      subscriber.onError(misuse);
      return;
    }
    try {
      session.submit(executor, this::track, this::deliver);
    } catch (RuntimeException failure) {
      subscriber.onError(failure);
    }
  }

  private void track(Cancellation next) {
    step = next;
    if (cancelled) {
      next.request();
    }
  }

  // If the subscriber throws, no more steps start, and its thread reports the exception.
  private void deliver(Token token, RuntimeException failure) {
    if (cancelled) {
      return;
    }
    if (failure != null) {
      subscriber.onError(failure);
      return;
    }
    subscriber.onNext(token);
    if (token.isLast()) {
      subscriber.onComplete();
    } else {
      stepIfWanted();
    }
  }
}
