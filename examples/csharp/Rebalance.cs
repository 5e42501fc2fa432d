// Profiles how a prompt is routed, then plans and sets a better expert map: Rebalance MODEL PROMPT
using MxInfer;

using var model = Model.Load(args[0], new ModelOptions { Devices = "cpu:0,cpu:1" });
using Session session = model.CreateSession(new Sampling { MaxTokens = 64 });
session.Append(args[1]);
session.Evaluate();

using Profile profile = model.GetProfile();
using Plan plan = profile.Plan();
model.SetExpertMap(plan.ExpertMap);
Console.Error.WriteLine($"busiest device: {plan.TimeBefore:g6} -> {plan.TimeAfter:g6} times an even share");

foreach (Token token in session.Stream())
{
    Console.Write(token.Text);
}
