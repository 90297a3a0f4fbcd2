using CNTK.Interop;

namespace CNTK;

/// <summary>A value for each epoch, or for so many epochs. The last holds for ever.</summary>
public sealed class TrainingParameterScheduleDouble : IDisposable, IPacked
{
    /// <summary>As an epoch's size.</summary>
    public const uint FullDataSweep = 0;
    /// <summary>The values hold for a minibatch of any size.</summary>
    public const uint IgnoredMinibatchSize = 0;

    private readonly List<PairSizeTDouble> stages;
    private readonly uint epochSize;
    private uint minibatchSize;

    public TrainingParameterScheduleDouble(double value, uint minibatchSize = IgnoredMinibatchSize) : this(new[] { value }, FullDataSweep, minibatchSize) { }

    public TrainingParameterScheduleDouble(IEnumerable<double> schedule, uint epochSize = FullDataSweep, uint minibatchSize = IgnoredMinibatchSize)
        : this(schedule.Select(value => new PairSizeTDouble(1, value)), epochSize, minibatchSize) { }

    public TrainingParameterScheduleDouble(IEnumerable<PairSizeTDouble> schedule, uint epochSize = FullDataSweep, uint minibatchSize = IgnoredMinibatchSize) =>
        (stages, this.epochSize, this.minibatchSize) = ([.. schedule], epochSize, minibatchSize);

    internal TrainingParameterScheduleDouble(CNTKDictionary given)
        : this(given.Get<List<List<double>>>("stages").Select(stage => new PairSizeTDouble((uint)stage[0], stage[1])), given.Get<uint>("epochSize"), given.Get<uint>("minibatchSize")) { }

    /// <summary>After so many samples, or sweeps.</summary>
    public double this[ulong count] => Native.Call<double>("Schedule.At", ("self", this), ("count", count));

    public bool IsSweepBased() => epochSize == FullDataSweep;

    public uint GetMinibatchSize() => minibatchSize;

    public void SetMinibatchSize(uint minibatchSize) => this.minibatchSize = minibatchSize;

    public void Dispose() { }

    object IPacked.Pack() => new (string, object?)[]
    {
        ("stages", stages.Select(stage => new object[] { stage.first, stage.second })), ("epochSize", epochSize), ("minibatchSize", minibatchSize),
    };
}

public sealed class AdditionalLearningOptions : IDisposable, IPacked
{
    public double l1RegularizationWeight { get; set; }
    public double l2RegularizationWeight { get; set; }
    public double gradientClippingThresholdPerSample { get; set; } = double.PositiveInfinity;
    public bool gradientClippingWithTruncation { get; set; } = true;
    public CNTKDictionary dictOptions { get; set; } = new();

    public void Dispose() { }

    object IPacked.Pack() => new (string, object?)[]
    {
        ("l1", l1RegularizationWeight), ("l2", l2RegularizationWeight), ("clippingThreshold", gradientClippingThresholdPerSample),
        ("clipsElements", gradientClippingWithTruncation),
        ("minibatchSize", dictOptions.Entries.TryGetValue(Learner.MinibatchSizeKey, out object? size) ? size : null),
    };
}

/// <summary>Changes some parameters, given their gradients. <see cref="CNTKLib"/> makes the other kinds.</summary>
public sealed class Learner : IDisposable, IPacked
{
    public const string MinibatchSizeKey = "MinibatchSize";
    public const uint IgnoredMinibatchSize = 0;

    private readonly ObjectHandle handle;

    internal Learner(ObjectHandle handle) => this.handle = handle;

    public static Learner SGDLearner(IList<Parameter> parameters, TrainingParameterScheduleDouble learningRateSchedule, AdditionalLearningOptions? additionalOptions = null) =>
        CNTKLib.SGDLearner(parameters, learningRateSchedule, additionalOptions ?? new());

    public static Learner MomentumSGDLearner(IList<Parameter> parameters, TrainingParameterScheduleDouble learningRateSchedule, TrainingParameterScheduleDouble momentumSchedule,
                                             bool unitGain, AdditionalLearningOptions? additionalOptions = null) =>
        CNTKLib.MomentumSGDLearner(parameters, learningRateSchedule, momentumSchedule, unitGain, additionalOptions ?? new());

    public ParameterVector Parameters() => Get<ParameterVector>("Parameters");

    /// <summary>Takes each parameter's gradient, summed over the samples.</summary>
    public bool Update(IDictionary<Parameter, NDArrayView> gradientValues, uint trainingSampleCount, bool sweepEnd) =>
        Get<bool>("Update", ("gradients", Parameters().Select(parameter => gradientValues[parameter])), ("samples", trainingSampleCount),
                  ("endsSweep", sweepEnd), ("device", DeviceDescriptor.UseDefaultDevice()));

    public double LearningRate() => Get<double>("LearningRate");

    /// <summary>The schedule begins now.</summary>
    public void ResetLearningRate(TrainingParameterScheduleDouble learningRateSchedule) => Get<object?>("SetSchedule", ("schedule", learningRateSchedule), ("beginsNow", true));

    public void SetLearningRateSchedule(TrainingParameterScheduleDouble learningRateSchedule) => Get<object?>("SetSchedule", ("schedule", learningRateSchedule));

    public TrainingParameterScheduleDouble GetLearningRateSchedule() => Get<TrainingParameterScheduleDouble>("Schedule");

    /// <summary>With IgnoredMinibatchSize, the rule sees the mean of the samples' gradients, rather than their sum.</summary>
    public void SetMinibatchSize(uint minibatchSize) => Get<object?>("SetMinibatchSize", ("size", minibatchSize));

    public uint GetMinibatchSize() => Get<uint>("MinibatchSize");

    public bool IsCompatibleMode() => Get<bool>("IsCompatibleMode");

    public void ResetSmoothedGradients() => Get<object?>("ResetSmoothedGradients");

    public uint TotalNumberOfSamplesSeen() => Get<uint>("Samples");

    public uint TotalNumberOfMinibatchesSeen() => Get<uint>("Minibatches");

    public uint TotalNumberOfSweepsSeen() => Get<uint>("Sweeps");

    public CNTKDictionary CreateCheckpoint() => Get<CNTKDictionary>("CreateCheckpoint");

    public void RestoreFromCheckpoint(CNTKDictionary checkpoint) => Get<object?>("RestoreFromCheckpoint", ("checkpoint", checkpoint));

    /// <summary>Does nothing: its trainers may still need it.</summary>
    public void Dispose() { }

    object IPacked.Pack() => handle;

    private T Get<T>(string name, params (string, object?)[] arguments) => Native.Call<T>("Learner." + name, [("self", handle), .. arguments]);
}
