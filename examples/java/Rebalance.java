import io.mxinfer.Model;
import io.mxinfer.ModelOptions;
import io.mxinfer.Profile;
import io.mxinfer.Sampling;
import io.mxinfer.Session;

/** Profiles a prompt's routing, then plans and sets an expert map: Rebalance.java MODEL PROMPT. */
final class Rebalance {
  public static void main(String[] args) {
    try (Model model = Model.load(args[0], ModelOptions.builder().devices("cpu:0,cpu:1").build());
        Session session = model.newSession(Sampling.builder().maxTokens(64).build())) {
      session.append(args[1]);
      session.evaluate();

      try (Profile profile = model.profile();
          Profile.Plan plan = profile.plan()) {
        model.setExpertMap(plan.expertMap());
        System.err.printf(
            "busiest device: %g -> %g times an even share%n", plan.timeBefore(), plan.timeAfter());
      }

      session.stream().forEach(token -> System.out.print(token.text()));
    }
  }
}
