using CNTK;
using Microsoft.MSR.CNTK.Extensibility.Managed;
using static Checks;
using DataType = CNTK.DataType;

// CNTK's classes for building and training. What they share with C++ is tested in tests/compat.
static class LibraryTests
{
    static readonly DeviceDescriptor Cpu = DeviceDescriptor.CPUDevice;

    static float[] Numbers(Variable leaf) => [.. new Value(leaf.GetValue()).GetDenseData<float>(leaf)[0]];

    static Variable Input(int size) => Variable.InputVariable(new[] { size }, DataType.Float, "x", [Axis.DefaultBatchAxis()]);

    static (Trainer Trainer, Parameter Weights, Dictionary<Variable, Value> Data) Regression()
    {
        Variable x = Input(2), y = Input(1);
        var weights = new Parameter(new NDArrayView(new[] { 1, 2 }, new float[] { 1, 1 }, Cpu));
        Function loss = CNTKLib.SquaredError(weights * x, y);
        Learner learner = Learner.MomentumSGDLearner([weights], new TrainingParameterScheduleDouble(0.1, 1), new TrainingParameterScheduleDouble(0.5), false);
        return (Trainer.CreateTrainer(loss, loss, loss, [learner]), weights,
                new() { [x] = Value.CreateBatch(x.Shape, new float[] { 1, 0, 0, 2 }, Cpu), [y] = Value.CreateBatch(y.Shape, new float[] { 0, 0 }, Cpu) });
    }

    public static void ATrainerTakesTheStepsOfItsRuleAndGoesOnFromACheckpoint()
    {
        var (trainer, weights, data) = Regression();
        trainer.TrainMinibatch(data, false, Cpu);
        Equal(trainer.PreviousMinibatchLossAverage(), 2.5);
        Close(Numbers(weights), [0.8f, 0.2f]);
        Close([(float)trainer.TestMinibatch(data, Cpu)], [0.4f]);
        var state = new CNTKDictionary();
        state.Add("epoch", new DictionaryValue(7));
        trainer.SaveCheckpoint($"{Scratch}/regression", state);

        (trainer, weights, data) = Regression();
        Equal(trainer.RestoreFromCheckpoint($"{Scratch}/regression").Get<int>("epoch"), 7);
        trainer.TrainMinibatch(data, false, Cpu);
        Close(Numbers(weights), [0.54f, -0.36f]);
        Equal(trainer.TotalNumberOfSamplesSeen(), 4u);
    }

    public static void AParametersArrayIsAViewOfIt()
    {
        var weights = new Parameter(new[] { 2, 3 }, DataType.Float, 1, Cpu);
        NDArrayView view = weights.Value();
        view.SliceView([0, 1], [2]).SetValue(5);
        Close(Numbers(weights), [1, 1, 5, 5, 1, 1]);
        weights.SetValue(new NDArrayView(weights.Shape, new float[] { 1, 2, 3, 4, 5, 6 }, Cpu));
        Close(Numbers(new Constant(view.SliceView([0, 2], [2]))), [5, 6]);
        Throws<ArgumentException>("not contiguous", () => view.SliceView([0, 0], [1, 2]));
    }

    public static void ClonesShareCopyOrFreezeAndModelsSurviveAsBytes()
    {
        Variable x = Input(2), other = Input(2);
        var scale = new Parameter(new[] { 2 }, DataType.Float, 3, Cpu, "scale");
        Func<Variable, Function> activation = CNTKLib.ReLU;
        Function model = activation(CNTKLib.ElementTimes(x, scale));
        Equal(model.Clone(ParameterCloningMethod.Share).Parameters().Single(), scale);
        Equal(model.Clone(ParameterCloningMethod.Clone).Parameters().Contains(scale), false);
        Equal(model.Clone(ParameterCloningMethod.Freeze).Parameters().Count, 0);
        Equal(model.Clone(ParameterCloningMethod.Share, new UnorderedMapVariableVariable { { x, other } }).Arguments.Single(), other);
        Close(Numbers(Function.Load(model.Save(), Cpu).Parameters().Single(each => each.Name == "scale")), [3, 3]);
    }

    public static void LeakyReLUHasTheSlopeOfOlderReleasesUnlessItIsGivenOne()
    {
        Func<Variable, string, Function> older = CNTKLib.LeakyReLU;
        Variable x = Input(2);
        foreach (var (bent, slope) in new[] { (older(x, "bent"), 0.01f), (CNTKLib.LeakyReLU(x, 0.5), 0.5f) })
        {
            var outputs = new Dictionary<Variable, Value> { [bent.Output] = null };
            bent.Evaluate(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(x.Shape, new float[] { -1, 2 }, Cpu) }, outputs, Cpu);
            Close([.. outputs[bent.Output].GetDenseData<float>(bent.Output)[0]], [-slope, 2]);
        }
    }

    public static void ASourceEndsAfterItsSweepAndGivesMeans()
    {
        File.WriteAllText($"{Scratch}/pairs.ctf", "|a 1 10 |b 2:1\n|a 3 30 |b 0:1\n");
        MinibatchSource Open() => MinibatchSource.TextFormatMinibatchSource(
            $"{Scratch}/pairs.ctf", new StreamConfigurationVector { new("a", 2), new("labels", 3, true, "b") }, MinibatchSource.FullDataSweep, false);
        MinibatchSource source = Open();
        MinibatchData labels = source.GetNextMinibatch(10, Cpu)[source.StreamInfo("labels")];
        Equal((labels.numberOfSamples, labels.sweepEnd, labels.data.IsSparse), (2u, true, true));
        Equal(string.Join(' ', labels.data.GetOneHotData(Input(3)).Select(sequence => sequence[0])), "2 0");
        Equal(source.GetNextMinibatch(10, Cpu).empty(), true);

        var found = new Dictionary<StreamInformation, Tuple<NDArrayView, NDArrayView>> { [source.StreamInfo("a")] = null };
        MinibatchSource.ComputeInputPerDimMeansAndInvStdDevs(Open(), found, Cpu);
        Close(Numbers(new Constant(found.Single().Value.Item1)), [2, 20]);
        Close(Numbers(new Constant(found.Single().Value.Item2)), [1, 0.1f]);
    }

    public static void TheOldWrapperGoesOnWithItsSequenceUntilItIsReset()
    {
        string description = $"modelPath=\"{Fixtures}/cases/running-sum/model.cntk\"";
        using var model = new IEvaluateModelManagedD();
        model.CreateNetwork(description, deviceId: -1);
        Equal(model.GetNodeDimensions(NodeGroup.Input).Single(), new("x", 2));
        model.Evaluate(new() { ["x"] = [1, 2] }, "y");
        Equal(string.Join(' ', model.Evaluate(new() { ["x"] = [1, 2] }, "y")), "2 4");
        Throws<CNTKRuntimeException>("no variable 'z'", () => model.Evaluate("z"));

        using var extended = new ModelEvaluationExtendedF();
        extended.CreateNetwork(description + "\ndeviceId=-1");
        ValueBuffer<float>[] inputs = extended.GetInputSchema().CreateBuffers<float>(2), outputs = extended.GetOutputSchema().CreateBuffers<float>(2);
        inputs[0].Buffer = [1, 2, 3, 4];
        extended.ForwardPass(inputs, outputs);
        extended.ForwardPass(inputs, outputs);
        Close(outputs[0].Buffer, [1, 2, 4, 6]);
    }
}
