// Trains a tagger with CNTK's classes, saves it, and tags a sentence. docs/dotnet.md says how to run it.
using CNTK;

if (args.Length != 2)
{
    Console.Error.WriteLine("usage: Sample DATA_FOLDER MODEL");
    return 2;
}
const int Vocabulary = 17, Tags = 4, Hidden = 24;
var (data, modelPath) = (args[0], args[1]);
DeviceDescriptor device = DeviceDescriptor.CPUDevice;

Function Project(Variable x, int outputs, uint seed) => CNTKLib.Times(
    new Parameter(new[] { outputs, NDShape.InferredDimension }, DataType.Float, CNTKLib.GlorotUniformInitializer(1, 1, 0, seed)), x);

Variable words = Variable.InputVariable(new[] { Vocabulary }, DataType.Float, "words", isSparse: true);
Variable tags = Variable.InputVariable(new[] { Tags }, DataType.Float, "tags", isSparse: true);
Variable previous = Variable.PlaceholderVariable(new[] { Hidden }, words.DynamicAxes);
Function state = CNTKLib.Tanh(CNTKLib.Plus(Project(words, Hidden, 1), Project(previous, Hidden, 2)));
state.ReplacePlaceholder(CNTKLib.PastValue(state));
Function scores = CNTKLib.Plus(Project(state, Tags, 3), new Parameter(new[] { Tags }, DataType.Float, 0), "scores");

Learner learner = CNTKLib.AdamLearner(scores.Parameters(), new(0.02, 1), new(0.9), true, new(0.999));
using Trainer trainer = Trainer.CreateTrainer(scores, CNTKLib.CrossEntropyWithSoftmax(scores, tags), null, [learner]);
using MinibatchSource source = MinibatchSource.TextFormatMinibatchSource(
    Path.Combine(data, "requests.train.ctf"), [new("words", Vocabulary, true), new("tags", Tags, true)]);
for (int step = 1; step <= 100; ++step)
{
    var minibatch = source.GetNextMinibatch(64, device);
    trainer.TrainMinibatch(new[] { words, tags }.ToDictionary(input => input, input => minibatch[source.StreamInfo(input)]), device);
    if (step % 20 == 0) Console.WriteLine($"step {step}: loss {trainer.PreviousMinibatchLossAverage():F6}");
}
scores.Save(modelPath);

// "fly from oslo to lima"
using Function best = CNTKLib.Hardmax(Function.Load(modelPath, device));
var inputs = new Dictionary<Variable, Value> { [best.Arguments.Single()] = Value.CreateSequence<float>(Vocabulary, [0, 2, 9, 3, 8], device) };
var outputs = new Dictionary<Variable, Value?> { [best.Output] = null };
best.Evaluate(inputs, outputs, device);
Console.WriteLine($"tags: {string.Join(" ", outputs[best.Output]!.GetOneHotData(best.Output)[0])}");
return 0;
