#nullable disable // Callers' dictionaries may or may not allow null.
using CNTK.Interop;

namespace CNTK;

/// <summary>Measures a metric, with the parameters as they are at each call. Without a device, it takes the default one.</summary>
public class Evaluator : IDisposable
{
    private readonly Function metric;
    private readonly ObjectHandle handle;

    internal Evaluator(Function metric)
    {
        if (metric == null) return;
        this.metric = Function.AsComposite(metric);
        handle = Native.Call<ObjectHandle>("Evaluator.Create", ("evaluationFunction", metric));
    }

    public Function EvaluationFunction() => metric;

    /// <summary>The mean of the metric.</summary>
    public double TestMinibatch(IDictionary<Variable, Value> arguments, DeviceDescriptor computeDevice = null) => Native.Call<double>(
        "Evaluator.TestMinibatch", ("self", handle ?? throw new InvalidOperationException("there is no evaluation function")),
        ("arguments", Value.Feeds(arguments)), ("device", computeDevice ?? DeviceDescriptor.UseDefaultDevice()));

    public double TestMinibatch(IDictionary<Variable, Value> arguments, IDictionary<Variable, Value> outputsToFetch, DeviceDescriptor computeDevice = null)
    {
        double mean = TestMinibatch(arguments, computeDevice);
        if (outputsToFetch.Count > 0) metric.Evaluate(arguments, outputsToFetch, computeDevice ?? DeviceDescriptor.UseDefaultDevice());
        return mean;
    }

    public double TestMinibatch(IDictionary<Variable, MinibatchData> arguments, DeviceDescriptor computeDevice = null) => TestMinibatch(ValuesOf(arguments), computeDevice);

    public double TestMinibatch(IDictionary<Variable, MinibatchData> arguments, IDictionary<Variable, Value> outputsToFetch, DeviceDescriptor computeDevice = null) =>
        TestMinibatch(ValuesOf(arguments), outputsToFetch, computeDevice);

    /// <summary>Does nothing, as there are no progress writers.</summary>
    public void SummarizeTestProgress() { }

    /// <summary>Frees its working memory at once.</summary>
    public virtual void Dispose()
    {
        handle?.Dispose();
        GC.SuppressFinalize(this);
    }

    private protected static Dictionary<Variable, Value> ValuesOf(IDictionary<Variable, MinibatchData> minibatch) => minibatch.ToDictionary(pair => pair.Key, pair => pair.Value.data);
}

public sealed partial class Trainer : Evaluator
{
    private readonly Function model, loss;
    private readonly List<Learner> learners;
    private readonly ObjectHandle handle;

    internal Trainer(Function model, Function loss, Function metric, IEnumerable<Learner> learners) : base(metric)
    {
        (this.model, this.loss, this.learners) = (model, loss, [.. learners]);
        handle = Native.Call<ObjectHandle>("Trainer.Create", ("model", model), ("lossFunction", loss), ("evaluationFunction", metric), ("learners", this.learners));
    }

    public static Trainer CreateTrainer(Function model, Function lossFunction, Function evaluationFunction, IList<Learner> parameterLearners) =>
        new(model, lossFunction, evaluationFunction, parameterLearners);

    public Function Model() => model;

    public Function LossFunction() => loss;

    /// <summary>False if the minibatch is empty, or every rate is 0. If the loss is not finite, it throws and changes nothing.</summary>
    public bool TrainMinibatch(IDictionary<Variable, Value> arguments, bool isSweepEndInarguments, IDictionary<Variable, Value> outputsToFetch, DeviceDescriptor computeDevice)
    {
        var reply = Get<CNTKDictionary>("TrainMinibatch", ("arguments", Value.Feeds(arguments)), ("endsSweep", isSweepEndInarguments),
                                        ("outputs", Value.KeysOf(outputsToFetch)), ("device", computeDevice));
        Value.Store(reply.Get<List<object>>("values"), outputsToFetch, computeDevice);
        return reply.Get<bool>("hasLearned");
    }

    public bool TrainMinibatch(IDictionary<Variable, Value> arguments, bool isSweepEndInarguments, DeviceDescriptor computeDevice) =>
        TrainMinibatch(arguments, isSweepEndInarguments, new Dictionary<Variable, Value>(), computeDevice);

    public bool TrainMinibatch(IDictionary<Variable, Value> arguments, DeviceDescriptor computeDevice) => TrainMinibatch(arguments, false, computeDevice);

    public bool TrainMinibatch(IDictionary<Variable, MinibatchData> arguments, DeviceDescriptor computeDevice) =>
        TrainMinibatch(ValuesOf(arguments), arguments.Values.Any(data => data.sweepEnd), computeDevice);

    public double PreviousMinibatchLossAverage() => Get<double>("LatestMean", ("criterion", 0));

    public double PreviousMinibatchEvaluationAverage() => Get<double>("LatestMean", ("criterion", 1));

    public uint PreviousMinibatchSampleCount() => Get<uint>("LatestSamples");

    public uint TotalNumberOfSamplesSeen() => TotalNumberOfUnitsSeen();

    public uint TotalNumberOfUnitsSeen(DataUnit unit = DataUnit.Sample) => unit switch
    {
        DataUnit.Sweep => learners[0].TotalNumberOfSweepsSeen(),
        DataUnit.Minibatch => learners[0].TotalNumberOfMinibatchesSeen(),
        _ => learners[0].TotalNumberOfSamplesSeen(),
    };

    /// <summary>Does nothing, as there are no progress writers.</summary>
    public void SummarizeTrainingProgress() { }

    /// <summary>Writes the model, and beside it a .ckp file.</summary>
    public void SaveCheckpoint(string filePath, CNTKDictionary externalState = null) => Get<object>("SaveCheckpoint", ("path", filePath), ("externalState", externalState));

    /// <summary>Returns the external state.</summary>
    public CNTKDictionary RestoreFromCheckpoint(string filePath) => Get<CNTKDictionary>("RestoreFromCheckpoint", ("path", filePath));

    public override void Dispose()
    {
        handle.Dispose();
        base.Dispose();
    }

    private T Get<T>(string name, params (string, object)[] arguments) => Native.Call<T>("Trainer." + name, [("self", handle), .. arguments]);
}
