using CNTK;
using CNTK.Streaming;
using static Checks;

static class StreamingTests
{
    const int Words = 50;

    /// test_dotnet.py leaves the model there, with ONNX Runtime's scores for the tokens 0, 1, 2, ...
    static readonly float[] Expected = [.. File.ReadLines($"{Scratch}/scores.txt").Select(line => float.Parse(line, System.Globalization.CultureInfo.InvariantCulture))];

    static void GoOn(Decoder decoder, State[] states, params int[] counts)
    {
        int[] firsts = [.. states.Select(state => (int)state.Length)];
        decoder.SetInput("input_ids", [.. firsts.Zip(counts, (first, count) => Enumerable.Range(first, count).ToArray())]);
        decoder.Run(states);
        float[][] scores = decoder.GetOutput<float>("logits");
        for (int i = 0; i < states.Length; ++i) Close(scores[i], Expected.Skip(firsts[i] * Words).Take(counts[i] * Words));
    }

    public static void ADecodersStatesAreCopiedCutBackAndSaved()
    {
        using var decoder = new Decoder($"{Scratch}/decoder.onnx", DeviceDescriptor.CPUDevice);
        using State first = decoder.NewState(), second = decoder.NewState();
        GoOn(decoder, [first, second], 5, 2);
        GoOn(decoder, [first, second], 1, 1);
        using State branch = first.Copy(), restored = decoder.NewState(second.Save());
        branch.Truncate(4);
        GoOn(decoder, [branch, first, restored], 1, 1, 1);
        Equal((branch.Length, first.Length, restored.Length), (5L, 7L, 4L));

        decoder.SetInput("input_ids", new long[400]);
        Throws<CNTKException>("407 tokens", () => decoder.Run(first));
        Throws<CNTKException>("not the caller's", () => decoder.SetInput("attention_mask", new long[1]));
        GoOn(decoder, [first], 2);
        Throws<ArgumentException>("System.Single", () => decoder.GetOutput<int>("logits"));
    }
}
