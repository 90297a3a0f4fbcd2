using static CNTK.Interop.NativeEval;

namespace CNTK.Interop;

/// <summary>Computes some nodes of a network for one caller at a time, and holds the state of their recurrences.</summary>
internal sealed unsafe class Evaluator : IDisposable
{
    private readonly SessionHandle session;
    private readonly List<(Variable Variable, Network.Description Port)> inputs = [];
    private readonly Layout[] outputs;

    public Evaluator(Network network, int[] nodes, DeviceDescriptor device)
    {
        using var pins = new Pins();
        var options = new ModelOptions
        {
            StructSize = (nuint)sizeof(ModelOptions),
            Device = pins.Of(device.Name),
            Outputs = pins.Of(nodes.Select(node => network.Nodes[node].Uid)),
            OutputCount = (nuint)nodes.Length,
            Streaming = ModelOptions.StreamingIfPossible,
        };
        Check(cntk_model_create(network.Handle, &options, out ModelHandle created));
        using ModelHandle model = created;
        for (Port* port; (port = cntk_model_input(model, (nuint)inputs.Count)) != null;)
        {
            string uid = Text(port->Uid);
            inputs.Add((new Variable(network, network.Nodes.FindIndex(node => node.Uid == uid)), Network.Description.Of(port)));
        }
        outputs = [.. nodes.Select((_, i) => cntk_model_output(model, (nuint)i)->Layout)];
        var limits = new SessionOptions { StructSize = (nuint)sizeof(SessionOptions), Threads = Utils.Threads };
        Check(cntk_session_create(model, &limits, out session));
    }

    /// <summary>Inputs that the outputs don't need are ignored.</summary>
    public (Packed Data, Layout Layout)[] Run(IDictionary<Variable, Value> values)
    {
        using var pins = new Pins();
        byte[]? resets = null;
        foreach (var (index, (variable, port)) in inputs.Index())
        {
            if (!values.TryGetValue(variable, out Value? value) || value == null)
                throw new ArgumentException($"there is no value for the input {variable}");
            Packed data = value.For(port.Sample, port.Layout);
            Tensor tensor = data.ToTensor(port.Sample, port.Layout, pins);
            Check(cntk_session_set_input(session, (nuint)index, &tensor));
            if (port.Layout != Layout.Sequence) continue;
            byte[] own = data.Resets ?? [.. Enumerable.Repeat<byte>(1, data.Count)];
            if (resets?.Length == own.Length && !own.SequenceEqual(resets))
                throw new ArgumentException("the inputs disagree on whether a sequence begins here");
            resets = own;
        }
        Check(resets == null ? cntk_session_run(session) : cntk_session_run_with_resets(session, resets, (nuint)resets.Length));

        var results = new (Packed, Layout)[outputs.Length];
        for (int i = 0; i < results.Length; ++i)
        {
            var tensor = new Tensor { StructSize = (nuint)sizeof(Tensor) };
            Check(cntk_session_get_output(session, (nuint)i, &tensor));
            results[i] = (Packed.From(tensor, outputs[i] != Layout.Tensor), outputs[i]);
        }
        GC.KeepAlive(session);
        return results;
    }

    public void Dispose() => session.Dispose();
}
