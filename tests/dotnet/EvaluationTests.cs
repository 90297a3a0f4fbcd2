using System.Text.Json.Nodes;
using CNTK;
using static Checks;

static class EvaluationTests
{
    static readonly DeviceDescriptor Cpu = DeviceDescriptor.CPUDevice;
    static readonly int[][] Sentences = [[12, 26, 16, 18], [15], [0, 4, 25, 34, 23, 7]];

    static Function Load(string name) => Function.Load($"{Fixtures}/cases/{name}/model.cntk", Cpu);

    static IEnumerable<float> Numbers(JsonNode node) => node is JsonArray array ? array.SelectMany(Numbers) : [(float)node];

    /// What CNTK gave, for each sequence.
    static float[][] Recorded(string name) =>
        [.. File.ReadLines($"{Fixtures}/cases/{name}/expected.jsonl").Select(line => Numbers(JsonNode.Parse(line)["outputs"][0]).ToArray())];

    static Value Run(Function model, Value input)
    {
        var outputs = new Dictionary<Variable, Value> { [model.Output] = null };
        model.Evaluate(new Dictionary<Variable, Value> { [model.Arguments.Single()] = input }, outputs, Cpu);
        return outputs[model.Output];
    }

    static IList<IList<float>> Evaluate(Function model, Value input) => Run(model, input).GetDenseData<float>(model.Output);

    public static void EveryFormOfValueGivesCntksTags()
    {
        using Function tagger = Load("tagger");
        int[] words = Sentences[0];
        float[] dense = [.. words.SelectMany(word => Enumerable.Range(0, 40).Select(i => i == word ? 1f : 0))];
        Value[] forms =
        [
            Value.CreateSequence<float>(40, words, Cpu),
            Value.CreateSequence<double>(40, words, Cpu),
            Value.CreateSequence(tagger.Arguments[0].Shape, dense, Cpu),
            Value.CreateSequence(tagger.Arguments[0].Shape, new ReadOnlySpan<float>(dense), true, Cpu),
            Value.CreateSequence(40, 4, [0, 1, 2, 3, 4], words, new float[] { 1, 1, 1, 1 }, Cpu),
            new(new NDArrayView(new[] { 40, 4, 1 }, dense, Cpu)),
            Value.Create(new[] { 40 }, [new NDArrayView(new[] { 40, 4 }, dense, Cpu)], Cpu),
        ];
        foreach (Value form in forms) Close(Evaluate(tagger, form).Single(), Recorded("tagger")[0]);

        Value all = Run(tagger, Value.CreateBatchOfSequences<float>(40, Sentences, Cpu));
        Equal(all.Shape.ToString(), "[3 x 6 x 3]");
        Equal(string.Join(' ', all.SequenceStarts.ToArray()), "0 4 5 11");
        Close(all.AsSpan<float>().ToArray(), Recorded("tagger").SelectMany(tags => tags));
    }

    public static void ImagesAreColumnMajorAndGiveCntksScores()
    {
        foreach (string name in new[] { "image-network", "v1-image-network" })
        {
            using Function model = Function.Load(File.ReadAllBytes($"{Fixtures}/cases/{name}/model.cntk"), Cpu);
            NDShape shape = model.Arguments.Single().Shape;
            Equal(shape.ToString(), "[6 x 8 x 3]");
            float[] pixels = [.. File.ReadLines($"{Fixtures}/cases/{name}/input.ctf").SelectMany(line => line.Split(' ').Skip(2).Select(float.Parse))];
            Close(Evaluate(model, Value.CreateBatch(shape, pixels, Cpu)).SelectMany(scores => scores), Recorded(name).SelectMany(scores => scores));
        }
    }

    public static void StartFlagsCarryStateAndClonesHaveTheirOwn()
    {
        using Function sum = Load("running-sum");
        static Value Pieces(params bool[] starts) => Value.Create(new[] { 2 }, new float[][] { [1, 2], [1, 1, 1, 1] }, starts, Cpu);
        Evaluate(sum, Pieces(true, true));
        Evaluate(sum.Clone(), Pieces(true, true));
        Throws<CNTKException>("is said to go on", () => Evaluate(sum.Clone(), Pieces(false, false)));
        Close(Evaluate(sum, Pieces(true, false)).SelectMany(frames => frames), [1, 2, 3, 3, 4, 4]);
        Equal(string.Join(' ', Run(sum, Value.CreateSequence(new[] { 2 }, new float[] { 0, 1, 1, -1 }, Cpu)).GetOneHotData(sum.Output)[0]), "1 0");
    }

    public static void NodesAreFoundAndCombined()
    {
        using Function whole = Function.Load($"{Fixtures}/with-loss.cntk", Cpu);
        Equal(whole.Arguments.Count, 2);
        Equal(whole.FindByName("missing"), null);
        Function scores = Function.AsComposite(whole.FindByName("z"));
        Variable x = scores.Arguments.Single();
        float[] sample = [.. Enumerable.Range(1, x.Shape.TotalSize).Select(i => (float)i)];
        Function both = Function.Combine([scores.Output, x]);
        var outputs = both.Outputs.ToDictionary(output => output, Value (_) => null);
        both.Evaluate(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(x.Shape, sample, Cpu) }, outputs, Cpu);
        Close(outputs[x].AsSpan<float>().ToArray(), sample);
        Close(outputs[scores].AsSpan<float>().ToArray(), Evaluate(scores, Value.CreateBatch(x.Shape, sample, Cpu))[0]);
        Throws<InvalidOperationException>("has 2 outputs", () => _ = both.Output);
    }

    public static void ThreadsGetTheSerialResultsWhileTheCollectorRuns()
    {
        Function tagger = Load("tagger");
        Parallel.For(0, 8, thread =>
        {
            Function own = thread % 2 == 0 ? tagger : tagger.Clone();
            for (int call = 0; call < 12; ++call)
            {
                Close(Evaluate(own, Value.CreateSequence<float>(40, Sentences[call % 3], Cpu))[0], Recorded("tagger")[call % 3]);
                GC.Collect();
            }
        });
    }

    public static void FailuresAreExceptionsThatSayWhy()
    {
        Throws<CNTKException>("größe.model", () => Function.Load("größe.model", Cpu));
        Throws<CNTKException>("not a CNTK or ONNX model", () => Function.Load("some text"u8.ToArray(), Cpu));
        Throws<CNTKException>("absent.so", () => Function.Load($"{Fixtures}/with-loss.cntk", Cpu, ["absent.so"]));
        Function tagger = Load("tagger");
        Throws<CNTKException>("words", () => Run(tagger, Value.CreateSequence<float>(39, [1], Cpu)));
        Throws<ArgumentException>("out of range", () => Value.CreateSequence<float>(40, [40], Cpu));
        tagger.Dispose();
        Throws<ObjectDisposedException>("Function", () => Run(tagger, Value.CreateSequence<float>(40, [1], Cpu)));
    }
}
