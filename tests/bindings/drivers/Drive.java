import static java.util.concurrent.CompletableFuture.completedFuture;

import io.mxinfer.Model;
import io.mxinfer.ModelOptions;
import io.mxinfer.Sampling;
import io.mxinfer.Session;
import io.mxinfer.Token;
import io.mxinfer.Weights;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Function;
import java.util.stream.IntStream;

/** See ../driver.py. */
final class Drive {
  private static final ExecutorService ONE_THREAD = Executors.newSingleThreadExecutor();
  private static Model model;

  public static void main(String[] args) throws IOException {
    Weights weights = "q4".equals(args[1]) ? Weights.Q4 : Weights.STORED;
    model = Model.load(args[0], ModelOptions.builder().weights(weights).build());
    for (var input = new Scanner(System.in); input.hasNext(); ) {
      String work = input.next();
      int workers = input.nextInt();
      int count = input.nextInt();
      List<Session> sessions =
          IntStream.range(5, 5 + workers).mapToObj(id -> openSession(id, count)).toList();
      System.out.println(perform(work, sessions, count) * 1e-9);
      sessions.forEach(Session::close);
    }
    ONE_THREAD.shutdown();
  }

  private static Session openSession(int firstId, int steps) {
    Session session = model.newSession(Sampling.builder().ignoreEos(true).maxTokens(steps).build());
    session.append(firstId);
    return session;
  }

  private static double perform(String work, List<Session> sessions, int count) throws IOException {
    Session first = sessions.get(0);
    long start = System.nanoTime();
    switch (work) {
      case "cold":
      case "warm":
        return medianStep(first, count, "warm".equals(work));
      case "chat":
        first.setChat(Files.readString(Path.of("request.json")));
        first.stream().forEach(token -> {});
        first.reply();
        break;
      case "json":
        String schema = Files.readString(Path.of("schema.json"));
        first.setSampling(
            Sampling.builder().ignoreEos(true).maxTokens(count).jsonSchema(schema).build());
        first.stream().forEach(token -> {});
        break;
      case "snapshot":
        first.append(IntStream.range(0, count).toArray());
        first.evaluate();
        start = System.nanoTime();
        first.save(Path.of("session"));
        first.restore(Path.of("session"));
        break;
      case "threads":
        finishAll(sessions, Drive::finishOnThread);
        break;
      case "streams":
        finishAll(sessions, Drive::finishAsync);
        break;
      default:
        for (int i = 0; i < count; i++) {
          Session session = openSession(5, 1);
          session.step();
          if ("closed".equals(work)) {
            session.close();
          }
        }
    }
    return System.nanoTime() - start;
  }

  private static void finishAll(
      List<Session> sessions, Function<Session, CompletableFuture<?>> how) {
    sessions.stream().map(how).toList().forEach(CompletableFuture::join);
  }

  private static CompletableFuture<Void> finishOnThread(Session session) {
    return CompletableFuture.runAsync(
        () -> session.stream().forEach(token -> {}), task -> new Thread(task).start());
  }

  private static CompletableFuture<Token> finishAsync(Session session) {
    return session
        .stepAsync(ONE_THREAD)
        .thenCompose(token -> token.isLast() ? completedFuture(token) : finishAsync(session));
  }

  private static double medianStep(Session session, int steps, boolean rewinds) {
    long[] times = new long[steps];
    for (int i = 0; i < steps; i++) {
      if (rewinds && i > 0) {
        session.rewind(1);
      } else {
        session.evaluate();
      }
      long start = System.nanoTime();
      session.step();
      times[i] = System.nanoTime() - start;
    }
    Arrays.sort(times);
    return times[steps / 2];
  }
}
