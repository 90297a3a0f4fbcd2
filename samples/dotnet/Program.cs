// Trains a tagger, saves it, and scores a sentence with CNTK's evaluation classes. docs/dotnet.md says how to run it.
using CNTK;
using CNTK.Training;

if (args is not [string data, string modelPath])
{
    Console.Error.WriteLine("usage: Sample DATA_FOLDER MODEL");
    return 2;
}
const int Vocabulary = 17;
string[] tagNames = File.ReadAllLines(Path.Combine(data, "tags.txt"));

Node words = Node.Input("words", [Vocabulary], ("sequence", true), ("sparse", true));
Node tags = Node.Input("tags", [tagNames.Length], ("sequence", true), ("sparse", true));
Node scores = words
    .Then("embedding", ("outputs", 16))
    .Then("lstm", ("outputs", 24), ("bidirectional", true))
    .Dense(tagNames.Length, ("name", "scores"));

using (var trainer = new Trainer(Node.Make("cross_entropy_with_softmax", [scores, tags]), "adam", [("rate", 0.02)]))
using (var reader = Reader.Ctf(Path.Combine(data, "requests.train.ctf"), [words, tags], sweeps: 5))
{
    foreach (Minibatch minibatch in reader.Minibatches(64)) trainer.Train(minibatch);
    Console.WriteLine($"mean loss {trainer.Progress().Loss:F3}");
}
scores.Save(modelPath);

// "fly from oslo to lima"
DeviceDescriptor device = DeviceDescriptor.CPUDevice;
using Function model = Function.Load(modelPath, device);
var inputs = new Dictionary<Variable, Value> { [model.Arguments.Single()] = Value.CreateSequence<float>(Vocabulary, [0, 2, 9, 3, 8], device) };
var outputs = new Dictionary<Variable, Value?> { [model.Output] = null };
model.Evaluate(inputs, outputs, device);
IEnumerable<float[]> frames = outputs[model.Output]!.GetDenseData<float>(model.Output)[0].Chunk(tagNames.Length);
Console.WriteLine(string.Join(' ', frames.Select(frame => tagNames[Array.IndexOf(frame, frame.Max())])));
return 0;
