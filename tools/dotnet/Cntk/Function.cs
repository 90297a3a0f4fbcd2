using CNTK.Interop;

namespace CNTK;

/// <summary>
/// A model, or a part of one. Calls of one function take turns, so give each thread a <see cref="Clone"/>: clones share
/// their weights.
/// </summary>
public sealed class Function : IDisposable
{
    private readonly Network network;
    private readonly int[] outputs;
    private readonly Lock turn = new();
    private readonly Dictionary<string, Evaluator> evaluators = [];
    private bool isDisposed;

    internal Function(Network network, int[] outputs, string name, bool isComposite) =>
        (this.network, this.outputs, Name, IsComposite) = (network, outputs, name, isComposite);

    public string Name { get; }
    public string Uid => network.Nodes[outputs[0]].Uid.Replace("_Output_0", "");
    public string OpName => IsComposite ? "CompositeFunction" : outputs.Length > 1 ? "Combine" : network.Nodes[outputs[0]].Operation;

    /// <summary>Whether it stands for all that its outputs are computed from, or only for their last operation.</summary>
    public bool IsComposite { get; }
    public bool IsPrimitive => !IsComposite;
    public Function RootFunction => new(network, outputs, Name, isComposite: false);

    public IList<Variable> Outputs => Variables(outputs);

    /// <exception cref="InvalidOperationException">There are several.</exception>
    public Variable Output => outputs.Length == 1
        ? Outputs[0]
        : throw new InvalidOperationException($"the function has {outputs.Length} outputs: {string.Join(", ", Outputs)}; choose one of Outputs");

    /// <summary>The arguments and the weights.</summary>
    public IList<Variable> Inputs => Variables(
        IsComposite ? network.Behind(outputs).Where(node => !new Variable(network, node).IsOutput)
        : outputs.Length > 1 ? outputs
        : network.Operands(outputs[0]));

    public IList<Variable> Arguments => [.. Inputs.Where(input => input.IsInput || input.IsOutput)];

    /// <summary>Reads a CNTK, ONNX, native or plan file. It is compiled for the device that it is evaluated on.</summary>
    public static Function Load(string filepath, DeviceDescriptor computeDevice, ModelFormat format = ModelFormat.CNTKv2) =>
        Load(filepath, computeDevice, []);

    /// <param name="plugins">The paths of shared libraries with operations that the model uses.</param>
    public static Function Load(string filepath, DeviceDescriptor computeDevice, IReadOnlyCollection<string> plugins) =>
        Whole(Network.Load(filepath, plugins));

    public static Function Load(byte[] modelBuffer, DeviceDescriptor computeDevice, ModelFormat format = ModelFormat.CNTKv2) =>
        Load(modelBuffer.AsSpan(), computeDevice, []);

    public static Function Load(ReadOnlySpan<byte> modelBuffer, DeviceDescriptor computeDevice, IReadOnlyCollection<string> plugins) =>
        Whole(Network.Load(modelBuffer, plugins));

    public static Function AsComposite(Function rootFunction, string name = "") =>
        new(rootFunction.network, rootFunction.outputs, name.Length > 0 ? name : rootFunction.Name, isComposite: true);

    /// <summary>A function with these outputs, which belong to one model.</summary>
    public static Function Combine(IList<Variable> operands, string name = "") => operands.Count == 0
        ? throw new ArgumentException("there is nothing to combine")
        : new(operands[0].Network, NodesOf(operands, operands[0].Network), name, isComposite: true);

    public static implicit operator Variable(Function f) => f.Output;

    /// <summary>The clone has its own working memory and recurrent state.</summary>
    public Function Clone(ParameterCloningMethod parameterCloneMethod = ParameterCloningMethod.Share) => new(network, outputs, Name, IsComposite);

    public IList<Function> FindAllWithName(string name, bool nestedSearchInsideBlockFunction = false) =>
    [
        .. network.Behind(outputs)
            .Where(node => network.Nodes[node].Name == name && (nestedSearchInsideBlockFunction || !network.Nodes[node].InBlock))
            .Select(node => new Variable(network, node).Owner).OfType<Function>(),
    ];

    /// <summary>Null if no operation has the name.</summary>
    /// <exception cref="InvalidOperationException">Several have.</exception>
    public Function? FindByName(string name, bool nestedSearchInsideBlockFunction = false)
    {
        IList<Function> found = FindAllWithName(name, nestedSearchInsideBlockFunction);
        return found.Count <= 1 ? found.FirstOrDefault() : throw new InvalidOperationException($"{found.Count} operations are called '{name}'");
    }

    /// <summary>Computes each key of <paramref name="outputs"/>, which may be any variable of the model.</summary>
    /// <param name="outputs">A null entry is given a new value, and any other is overwritten.</param>
#nullable disable annotations // Callers' dictionaries may or may not allow null.
    public void Evaluate(IDictionary<Variable, Value> inputs, IDictionary<Variable, Value> outputs, DeviceDescriptor computeDevice)
    {
        if (outputs.Count == 0) throw new ArgumentException("no output was asked for");
        NodesOf(inputs.Keys, network);
        if (inputs.Keys.FirstOrDefault(key => !key.IsInput) is { } computed)
            throw new ArgumentException($"{computed} is not an input, so it can't be given a value");
        int[] nodes = [.. NodesOf(outputs.Keys, network).Order()];
        foreach (var (node, (data, layout)) in nodes.Zip(Run(nodes, inputs, computeDevice)))
        {
            var variable = new Variable(network, node);
            (outputs[variable] ??= new(data, layout, computeDevice, readOnly: false)).Assign(data, layout);
        }
    }

    /// <summary>Output values always persist.</summary>
    public void Evaluate(IDictionary<Variable, Value> inputs, IDictionary<Variable, Value> outputs, bool createPersistentOutputValues, DeviceDescriptor computeDevice) =>
        Evaluate(inputs, outputs, computeDevice);
#nullable restore annotations

    /// <summary>Frees its working memory and threads, and the compiled weights unless a clone uses them.</summary>
    public void Dispose()
    {
        lock (turn)
        {
            isDisposed = true;
            foreach (Evaluator evaluator in evaluators.Values) evaluator.Dispose();
        }
    }

    private (Packed Data, Layout Layout)[] Run(int[] nodes, IDictionary<Variable, Value> inputs, DeviceDescriptor device)
    {
        string key = $"{device.Name} {string.Join(' ', nodes)}";
        lock (turn)
        {
            ObjectDisposedException.ThrowIf(isDisposed, this);
            if (!evaluators.TryGetValue(key, out Evaluator? evaluator)) evaluators[key] = evaluator = new(network, nodes, device);
            return evaluator.Run(inputs);
        }
    }

    private static Function Whole(Network network) =>
        new(network, [.. network.Roots], network.Roots.Count == 1 ? network.Nodes[network.Roots[0]].Name : "", isComposite: true);

    private static int[] NodesOf(IEnumerable<Variable> variables, Network network) =>
        [.. variables.Select(variable => variable.Network == network ? variable.Node : throw new ArgumentException($"{variable} belongs to another model"))];

    private List<Variable> Variables(IEnumerable<int> nodes) => [.. nodes.Select(node => new Variable(network, node))];
}
