import static java.util.concurrent.CompletableFuture.supplyAsync;

import io.mxinfer.Model;
import io.mxinfer.Sampling;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;

/** Answers each prompt on a thread of its own, in one batch: Serve.java MODEL PROMPT... */
final class Serve {
  public static void main(String[] args) {
    Executor newThread = task -> new Thread(task).start();
    Sampling sampling = Sampling.builder().maxTokens(64).build();
    try (Model model = Model.load(args[0])) {
      List<CompletableFuture<String>> answers =
          Arrays.stream(args, 1, args.length)
              .map(prompt -> supplyAsync(() -> model.generate(prompt, sampling), newThread))
              .toList();
      answers.forEach(answer -> System.out.println(answer.join()));
    }
  }
}
