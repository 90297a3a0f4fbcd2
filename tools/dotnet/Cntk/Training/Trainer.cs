using CNTK.Interop;
using CNTK.Training;

namespace CNTK.Training
{
    /// <summary>Means over some samples; NaN if there were none, or there is no metric.</summary>
    public readonly record struct Progress(long Samples, double Loss, double Metric);
}

namespace CNTK
{
    // For nodes, and for learners by name. It is one class with CNTK's, so that a file can use both namespaces.
    public sealed partial class Trainer
    {
        private readonly DeviceDescriptor device = DeviceDescriptor.CPUDevice;
        private IList<Variable>? inputs;

        /// <summary>Minimises the mean of a loss.</summary>
        /// <param name="learner">Such as "sgd" or "adam".</param>
        /// <param name="parameters">Those that learn; by default, all that the loss depends on.</param>
        /// <param name="device">For Train() and Test(); by default the CPU.</param>
        public Trainer(Node loss, string learner, IReadOnlyCollection<(string Name, object Value)> settings, Node? metric = null,
                       IReadOnlyCollection<Node>? parameters = null, DeviceDescriptor? device = null)
            : this(null, loss.Variable, metric?.Variable.ToFunction(), [parameters?.Count == 0
                ? throw new ArgumentException("there are no parameters to train")
                : Native.Call<Learner>("Learner.FromName", ("name", learner), ("settings", Node.Packed(settings)), ("loss", loss), ("parameters", parameters))])
        {
            this.device = device ?? this.device;
            Configure(settings);
        }

        /// <summary>Not in CNTK. The precision of products: "fp32", or on a GPU "fp16" or "bf16".</summary>
        public void SetPrecision(string precision) => Configure([("precision", precision)]);

        /// <summary>Not in CNTK. Saves memory, by computing the forward pass's values again for the backward pass.</summary>
        public void SetRecomputation(bool on) => Configure([("recompute", on)]);

        private void Configure(IReadOnlyCollection<(string Name, object Value)> settings) => Get<object?>("Configure", ("settings", Node.Packed(settings)));

        private IList<Variable> Inputs => inputs ??= CNTKLib.Combine([loss, EvaluationFunction() ?? loss]).Arguments;

        /// <summary>For the whole process. 0, the default, is every core.</summary>
        public static void SetThreads(int threads) => Utils.SetMaxNumCPUThreads(threads);

        /// <summary>Initial values and dropout depend only on this seed, and on what has been made since.</summary>
        public static void SetSeed(ulong seed) => Native.Do("Node.SetSeed", ("seed", seed));

        /// <summary>Its operations and deserialisers serve all later nodes and readers.</summary>
        public static void AddPlugin(string path) => Native.Do("AddPlugin", ("path", path));

        /// <summary>Takes one step. If the loss is not finite, it throws and changes nothing.</summary>
        public void Train(Minibatch minibatch) => TrainMinibatch(minibatch.For(Inputs), device);

        /// <summary>Of the steps since it was last asked for.</summary>
        public Progress Progress() => Means("Progress");

        /// <summary>The same for one minibatch, as in scoring. Nothing is learned.</summary>
        public Progress Test(Minibatch minibatch) => Means("Test", ("arguments", Value.Feeds(minibatch.For(Inputs))), ("device", device));

        public void SetRate(double rate) => learners.ForEach(learner => Native.Do("Learner.SetRate", ("self", learner), ("rate", rate)));

        /// <summary>Also keeps the reader's position.</summary>
        public void SaveCheckpoint(string path, Reader? reader) => Get<object?>("SaveWithReader", ("path", path), ("reader", reader?.Source));

        public void RestoreCheckpoint(string path, Reader? reader = null) => Get<object?>("RestoreWithReader", ("path", path), ("reader", reader?.Source));

        private Progress Means(string name, params (string, object?)[] arguments)
        {
            var means = Get<List<double>>(name, arguments);
            return new((long)means[0], means[1], means[2]);
        }
    }
}
