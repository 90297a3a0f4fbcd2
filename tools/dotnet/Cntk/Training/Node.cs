using CNTK.Interop;
using static CNTK.Interop.NativeTrain;

namespace CNTK.Training;

/// <summary>
/// An input, a parameter, or a value with all that it is computed from. Shapes are row-major here, unlike an
/// <see cref="NDShape"/>. A network and its trainers serve one thread at a time. Disposing a node leaves those made from it whole.
/// </summary>
public sealed unsafe class Node : IDisposable
{
    private Node(VariableHandle handle)
    {
        Port* port = cntk_variable_port(handle);
        (Handle, Name, Uid, Description) = (handle, NativeEval.Text(port->Name), NativeEval.Text(port->Uid), Network.Description.Of(port));
    }

    internal VariableHandle Handle { get; }
    internal Network.Description Description { get; }

    /// <summary>The uid, if it has none.</summary>
    public string Name { get; }
    public string Uid { get; }

    /// <summary>Of one sample; -1 where it may vary.</summary>
    public int[] Shape => [.. Description.Sample.ToRowMajor().Select(size => (int)Math.Max(size, -1))];

    /// <summary>Any operation or layer of the manual, or of a plug-in.</summary>
    /// <param name="settings">Each value is a text, a number, a flag or several numbers.</param>
    public static Node Make(string operation, IReadOnlyCollection<Node> operands, params (string Name, object Value)[] settings)
    {
        using var pins = new Pins();
        Check(cntk_variable_create(operation, HandlesOf(operands, pins), (nuint)operands.Count, Setting.Of(settings, pins), (nuint)settings.Length, out VariableHandle made));
        return new(made);
    }

    public static Node Input(string name, int[] shape, params (string Name, object Value)[] more) => Make("input", [], [("name", name), ("shape", shape), .. more]);

    public static Node Parameter(int[] shape, params (string Name, object Value)[] more) => Make("parameter", [], [("shape", shape), .. more]);

    public static Node Constant(double value) => Make("constant", [], ("value", value));

    /// <summary>A node of a model file of any format, by name or uid; without one, the model's one output.</summary>
    public static Node Load(string path, string? node = null)
    {
        Check(cntk_variable_load(path, node, out VariableHandle loaded));
        return new(loaded);
    }

    /// <summary>Writes a model with these outputs, in the native format unless ONNX is asked for.</summary>
    public static void Save(IReadOnlyCollection<Node> outputs, string path, ModelFormat format = ModelFormat.CNTKv2)
    {
        using var pins = new Pins();
        Check(cntk_variable_save(HandlesOf(outputs, pins), (nuint)outputs.Count, path, format));
    }

    public static Node operator +(Node a, Node b) => Make("plus", [a, b]);

    public static Node operator -(Node a, Node b) => Make("minus", [a, b]);

    public static Node operator *(Node a, Node b) => Make("multiply", [a, b]);

    public static Node operator /(Node a, Node b) => Make("divide", [a, b]);

    /// <summary>An operation or layer that has just this operand.</summary>
    public Node Then(string operation, params (string Name, object Value)[] settings) => Make(operation, [this], settings);

    public Node Dense(int outputs, params (string Name, object Value)[] more) => Then("dense", [("outputs", outputs), .. more]);

    /// <summary>The states along this sequence.</summary>
    /// <param name="step">Makes a state from the one before it, which begins as zeros.</param>
    public Node Recurrence(int[] state, Func<Node, Node> step)
    {
        using Node placeholder = Then("placeholder", ("shape", state));
        Node next = step(placeholder.Then("past_value"));
        Check(cntk_variable_close_loop(placeholder.Handle, next.Handle));
        return next;
    }

    public void Save(string path, ModelFormat format = ModelFormat.CNTKv2) => Save([this], path, format);

    /// <summary>Among all that it is computed from, by name or uid.</summary>
    public Node Find(string name)
    {
        Check(cntk_variable_find(Handle, name, out VariableHandle found));
        return new(found);
    }

    public IList<Node> Inputs() => LeavesOf(Leaves.Inputs);

    public IList<Node> Parameters() => LeavesOf(Leaves.Parameters);

    /// <summary>Computes it as in scoring, with the parameters as they are now; on the CPU unless told otherwise.</summary>
    public Value Evaluate(Minibatch? minibatch = null, DeviceDescriptor? device = null)
    {
        using Minibatch? empty = minibatch == null ? new() : null;
        using var pins = new Pins();
        pins.Of(Handle);
        device ??= DeviceDescriptor.CPUDevice;
        var result = new Tensor { StructSize = (nuint)sizeof(Tensor) };
        Check(cntk_variable_evaluate(Handle, (minibatch ?? empty!).Handle, device.Name, &result));
        return new(Packed.From(result, Description.Layout != Layout.Tensor), Description.Layout, device, readOnly: false);
    }

    /// <summary>Copies all the values of a parameter or a constant.</summary>
    public void Assign(ReadOnlySpan<float> values)
    {
        if (values.Length != Description.Sample.TotalSize) throw new ArgumentException($"'{Name}' has {Description.Sample.TotalSize} values, not {values.Length}");
        using var pins = new Pins();
        Tensor tensor = new Packed(values.ToArray(), Description.Sample, [0, 1]).ToTensor(Description.Sample, Layout.Tensor, pins);
        Check(cntk_variable_assign(Handle, &tensor));
    }

    public void Dispose() => Handle.Dispose();

    internal static nint* HandlesOf(IEnumerable<Node> nodes, Pins pins) => (nint*)pins.Of(nodes.Select(node => pins.Of(node.Handle)).ToArray());

    private List<Node> LeavesOf(Leaves kind)
    {
        Check(cntk_variable_leaves(Handle, kind, [], 0, out nuint count));
        var found = new nint[count];
        Check(cntk_variable_leaves(Handle, kind, found, count, out _));
        return [.. found.Select(leaf => new Node(VariableHandle.Own(leaf)))];
    }
}
