// Streams a completion: Stream MODEL PROMPT
using MxInfer;

using var model = Model.Load(args[0]);
await foreach (Token token in model.StreamAsync(args[1], new Sampling { MaxTokens = 64 }))
{
    Console.Write(token.Text);
}
