using System.Collections.Concurrent;
using static CNTK.Interop.NativeEval;

namespace CNTK.Interop;

/// <summary>A model file that has been read. Functions and variables are views of its nodes, and any thread may use it.</summary>
internal sealed unsafe class Network
{
    public sealed record Entry(string Name, string Uid, string Operation, int[] Inputs, bool InBlock);

    public sealed record Description(NDShape Sample, ElementType Type, Layout Layout, bool IsSparse)
    {
        public static Description Of(Port* port) => new(
            NDShape.FromRowMajor(new ReadOnlySpan<long>(port->Shape, (int)port->Rank)[(port->Layout == Layout.Tensor ? 0 : 1)..]),
            port->Type, port->Layout, port->Sparse != 0);
    }

    private readonly ConcurrentDictionary<int, Description> descriptions = new();

    private Network(NetworkHandle handle, long bytes)
    {
        Handle = handle;
        handle.Weigh(bytes);
        for (NetworkNode* node; (node = cntk_network_node(handle, (nuint)Nodes.Count)) != null;)
        {
            int[] inputs = Array.ConvertAll(new ReadOnlySpan<nuint>(node->Inputs, (int)node->InputCount).ToArray(), input => (int)input);
            Nodes.Add(new(Text(node->Name), Text(node->Uid), Text(node->Operation), inputs, node->InBlock != 0));
        }
        for (nuint root; (root = cntk_network_root(handle, (nuint)Roots.Count)) != NoNode;) Roots.Add((int)root);
    }

    public NetworkHandle Handle { get; }
    public List<Entry> Nodes { get; } = [];
    public List<int> Roots { get; } = [];

    public static Network Load(string path, IReadOnlyCollection<string> plugins)
    {
        using var pins = new Pins();
        NetworkOptions options = OptionsFor(plugins, pins);
        Check(cntk_network_load(path, &options, out NetworkHandle handle));
        return new(handle, Math.Max(new FileInfo(path).Length, 1));
    }

    public static Network Load(ReadOnlySpan<byte> bytes, IReadOnlyCollection<string> plugins)
    {
        using var pins = new Pins();
        NetworkOptions options = OptionsFor(plugins, pins);
        Check(cntk_network_load_memory(bytes, (nuint)bytes.Length, &options, out NetworkHandle handle));
        return new(handle, bytes.Length);
    }

    public Description Describe(int node) => descriptions.GetOrAdd(node, _ =>
    {
        Check(cntk_network_describe_node(Handle, (nuint)node, out Port* port));
        Description description = Description.Of(port);
        GC.KeepAlive(Handle);
        return description;
    });

    /// <summary>The nodes and all that they are computed from, depth first and each before its operands, as CNTK listed them.</summary>
    public IEnumerable<int> Behind(IEnumerable<int> nodes, Func<Entry, bool>? enters = null)
    {
        var seen = new HashSet<int>();
        for (var pending = new Stack<int>(nodes.Reverse()); pending.TryPop(out int node);)
        {
            if (!seen.Add(node)) continue;
            yield return node;
            if (enters?.Invoke(Nodes[node]) == false) continue;
            foreach (int input in Enumerable.Reverse(Nodes[node].Inputs)) pending.Push(input);
        }
    }

    /// <summary>Those of a block are what enters it from outside.</summary>
    public IEnumerable<int> Operands(int node) => Nodes[node].InBlock
        ? Nodes[node].Inputs
        : Behind(Nodes[node].Inputs, entry => entry.InBlock).Where(found => !Nodes[found].InBlock || Nodes[found].Inputs.Length == 0);

    private static NetworkOptions OptionsFor(IReadOnlyCollection<string> plugins, Pins pins) =>
        new() { StructSize = (nuint)sizeof(NetworkOptions), Plugins = pins.Of(plugins), PluginCount = (nuint)plugins.Count };
}
