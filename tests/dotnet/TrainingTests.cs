using CNTK;
using CNTK.Training;
using static Checks;

static class TrainingTests
{
    static readonly DeviceDescriptor Cpu = DeviceDescriptor.CPUDevice;

    static float[] ValuesOf(Node node, Minibatch minibatch = null) => node.Evaluate(minibatch).AsSpan<float>().ToArray();

    public static void AStepFollowsTheMeanGradient()
    {
        Node x = Node.Input("x", [2]), y = Node.Input("y", [1]);
        Node z = x.Dense(1, ("name", "z"));
        z.Find("z.W").Assign([1, 2]);
        using var trainer = new Trainer(Node.Make("squared_error", [z, y]), "sgd", [("rate", 0.1)], parameters: [z.Find("z.W")]);
        GC.Collect();
        GC.WaitForPendingFinalizers();
        using Minibatch minibatch = new Minibatch().Set(x, [1, 0, 0, 1]).Set(y, Value.CreateBatch(new[] { 1 }, new float[] { 0, 0 }, Cpu));
        trainer.Train(minibatch);
        Equal(trainer.Progress(), new Progress(2, 2.5, double.NaN));
        Close(z.Parameters().SelectMany(parameter => ValuesOf(parameter)), [0.9f, 1.8f, 0]);
        Close([(float)trainer.Test(minibatch).Loss], [2.025f]);

        z.Save($"{Scratch}/line.onnx", ModelFormat.ONNX);
        Close(ValuesOf(Node.Load($"{Scratch}/line.onnx"), minibatch), [0.9f, 1.8f]);
    }

    public static void ATrainerHasAPrecision()
    {
        Node x = Node.Input("x", [1]);
        using var trainer = new Trainer(x.Dense(1), "sgd", [("rate", 0.1), ("precision", "fp16"), ("recompute", true)]);
        using Minibatch minibatch = new Minibatch().Set(x, [1, 2]);
        Throws<CNTKException>("needs a GPU", () => trainer.Train(minibatch));
        trainer.SetPrecision("fp32");
        trainer.Train(minibatch);
        Equal(trainer.Progress().Samples, 2);
    }

    public static void ARecurrenceRunsAlongEachSequence()
    {
        Node x = Node.Input("x", [1], ("sequence", true));
        Node sums = x.Recurrence([1], before => x + before * Node.Constant(0.5));
        Close(ValuesOf(sums, new Minibatch().Set(x, [2, 2, 2, 5], [0, 3, 4])), [2, 3, 3.5f, 5]);
    }

    public static void ACheckpointHoldsTheReadersPosition()
    {
        File.WriteAllLines($"{Scratch}/data.ctf", Enumerable.Range(0, 20).Select(i => $"|x {i} |y {i % 2}:1"));
        static float[] Train(bool resumes)
        {
            Node x = Node.Input("x", [1]), y = Node.Input("y", [2], ("sparse", true)), z = x.Dense(2);
            using var trainer = new Trainer(Node.Make("cross_entropy_with_softmax", [z, y]), "adam", [("rate", 0.1)]);
            using Reader reader = Reader.Ctf($"{Scratch}/data.ctf", [x, y], sweeps: 2);
            if (resumes)
            {
                trainer.RestoreCheckpoint($"{Scratch}/saved", reader);
            }
            else
            {
                trainer.Train(reader.Next(7));
                trainer.SaveCheckpoint($"{Scratch}/saved", reader);
            }
            foreach (Minibatch minibatch in reader.Minibatches(7)) trainer.Train(minibatch);
            return ValuesOf(z.Parameters()[0]);
        }
        Close(Train(resumes: false), Train(resumes: true), tolerance: 0);
    }

    public static void MistakesInBuildingSayWhy()
    {
        Node x = Node.Input("x", [2]);
        Throws<CNTKException>("there is no setting 'bais'", () => x.Dense(1, ("bais", false)));
        x.Dispose();
        Throws<ObjectDisposedException>("", () => x.Dense(1));
    }
}
