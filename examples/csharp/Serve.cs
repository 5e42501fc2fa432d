// Answers each prompt on a thread of its own. Their steps run as one batch: Serve MODEL PROMPT...
using MxInfer;

using var model = Model.Load(args[0]);
var sampling = new Sampling { MaxTokens = 64 };
var answers = args[1..].Select(prompt =>
    Task.Factory.StartNew(() => model.Generate(prompt, sampling), TaskCreationOptions.LongRunning));
foreach (string answer in await Task.WhenAll(answers))
{
    Console.WriteLine(answer);
}
