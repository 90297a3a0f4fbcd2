using CNTK.Interop;
using static CNTK.Interop.NativeTrain;

namespace CNTK.Training;

/// <summary>Means over some samples; NaN if there were none, or there is no metric.</summary>
public readonly record struct Progress(long Samples, double Loss, double Metric);

/// <summary>Minimises the mean of a loss, a minibatch at a time.</summary>
public sealed unsafe class Trainer : IDisposable
{
    private readonly TrainerHandle handle;

    /// <param name="learner">Such as "sgd" or "adam".</param>
    /// <param name="parameters">Those that learn; by default, all that the loss depends on.</param>
    /// <param name="device">By default the CPU.</param>
    public Trainer(Node loss, string learner, IReadOnlyCollection<(string Name, object Value)> settings, Node? metric = null,
                   IReadOnlyCollection<Node>? parameters = null, DeviceDescriptor? device = null)
    {
        if (parameters?.Count == 0) throw new ArgumentException("there are no parameters to train");
        using var pins = new Pins();
        var options = new TrainerOptions
        {
            StructSize = (nuint)sizeof(TrainerOptions),
            Loss = pins.Of(loss.Handle),
            Metric = pins.Of(metric?.Handle),
            Parameters = Node.HandlesOf(parameters ?? [], pins),
            ParameterCount = (nuint)(parameters?.Count ?? 0),
            Learner = pins.Of(learner),
            Settings = Setting.Of(settings, pins),
            SettingCount = (nuint)settings.Count,
            Device = pins.Of(device?.Name),
        };
        Check(cntk_trainer_create(&options, out handle));
    }

    /// <summary>For all training in this process. 0, the default, is every core.</summary>
    public static void SetThreads(int threads) => Check(cntk_train_set_threads(threads));

    /// <summary>Initial values and dropout depend only on this seed, and on what has been made since.</summary>
    public static void SetSeed(ulong seed) => cntk_train_set_seed(seed);

    /// <summary>Its operations and deserialisers serve all later nodes and readers.</summary>
    public static void AddPlugin(string path) => Check(cntk_train_add_plugin(path));

    /// <summary>Takes one step. If the loss is not finite, it throws and changes nothing.</summary>
    public void Train(Minibatch minibatch) => Check(cntk_trainer_train(handle, minibatch.Handle));

    /// <summary>Of the steps since it was last asked for.</summary>
    public Progress Progress()
    {
        var means = new Means();
        Check(cntk_trainer_progress(handle, &means));
        return new(means.Samples, means.Loss, means.Metric);
    }

    /// <summary>The same for one minibatch, as in scoring. Nothing is learned.</summary>
    public Progress Test(Minibatch minibatch)
    {
        var means = new Means();
        Check(cntk_trainer_test(handle, minibatch.Handle, &means));
        return new(means.Samples, means.Loss, means.Metric);
    }

    public void SetRate(double rate) => Check(cntk_trainer_set_rate(handle, rate));

    /// <summary>Writes the parameters, the learner's state and the reader's position to the path, and beside it a .ckp file.</summary>
    public void SaveCheckpoint(string path, Reader? reader = null)
    {
        using var pins = new Pins();
        Check(cntk_trainer_save_checkpoint(handle, path, pins.Of(reader?.Handle)));
    }

    public void RestoreCheckpoint(string path, Reader? reader = null)
    {
        using var pins = new Pins();
        Check(cntk_trainer_restore_checkpoint(handle, path, pins.Of(reader?.Handle)));
    }

    public void Dispose() => handle.Dispose();
}
