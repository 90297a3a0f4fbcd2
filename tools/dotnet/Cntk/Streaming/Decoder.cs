using CNTK.Interop;
using static CNTK.Interop.NativeEval;

namespace CNTK.Streaming;

/// <summary>An ONNX model with pasts and presents, whose KV caches are states. It serves one thread at a time.</summary>
public sealed unsafe class Decoder : IDisposable
{
    private readonly ModelHandle model;
    private readonly SessionHandle session;
    private readonly Dictionary<nuint, Pins> inputs = [];
    private readonly List<string> outputs = [];

    /// <param name="precision">"fp32", "fp16" or "bf16". Null is the model's own.</param>
    /// <param name="threads">0 for every core.</param>
    public Decoder(string path, DeviceDescriptor device, string? precision = null, int threads = 0)
    {
        using var pins = new Pins();
        var options = new ModelOptions
        {
            StructSize = (nuint)sizeof(ModelOptions),
            Device = pins.Of(device.Name),
            Precision = precision switch
            {
                null => ElementType.Default,
                "fp32" => ElementType.Float32,
                "fp16" => ElementType.Float16,
                "bf16" => ElementType.BFloat16,
                _ => throw new ArgumentException($"the precision must be fp32, fp16 or bf16, not '{precision}'"),
            },
            Streaming = 1,
        };
        Check(cntk_model_load(NativeTrain.Utf8(path), &options, out model));
        var settings = new SessionOptions { StructSize = (nuint)sizeof(SessionOptions), Threads = threads };
        Check(cntk_session_create(model, &settings, out session));
        for (nuint i = 0; cntk_model_output(model, i) != null; ++i) outputs.Add(NativeTrain.Text(cntk_model_output(model, i)->Name));
    }

    ~Decoder() => ReleaseInputs();

    public IReadOnlyList<string> Outputs => outputs;

    /// <summary>That in which products are computed. It is never lower than was asked for.</summary>
    public string Precision => cntk_model_precision(model) switch
    {
        ElementType.Float16 => "fp16",
        ElementType.BFloat16 => "bf16",
        _ => "fp32",
    };

    /// <param name="saved">From <see cref="State.Save"/>, with the same model on any device.</param>
    public State NewState(byte[]? saved = null)
    {
        Check(cntk_state_create(model, out StateHandle state));
        if (saved != null) Check(cntk_state_restore(state, saved, (nuint)saved.Length));
        return new(state);
    }

    /// <summary>
    /// Takes an array for each sequence: its new tokens, or its row of another input. The input stays set.
    /// </summary>
    public void SetInput<T>(string name, params T[][] sequences) where T : unmanaged
    {
        Check(cntk_model_find_input(model, NativeTrain.Utf8(name), out nuint index));
        Port port = *cntk_model_input(model, index);
        bool hasTokens = port.Layout == Layout.Sequence;
        if (sequences.Length == 0 || (!hasTokens && sequences.Any(each => each.Length != sequences[0].Length)))
            throw new ArgumentException($"the input '{name}' needs an array for each sequence{(hasTokens ? "" : ", all equally long")}");

        var sample = new List<long>();
        for (nuint axis = port.Layout == Layout.Tensor ? 0u : 1u; axis < port.Rank; ++axis) sample.Add(port.Shape[axis]);
        long known = Math.Max(sample.Where(size => size >= 0).Aggregate(1L, (a, b) => a * b), 1);
        NDShape shape = NDShape.FromRowMajor(sample.Select(size => size >= 0 ? size : sequences[0].Length / known));
        int width = Math.Max(shape.TotalSize, 1);
        if (sequences.Any(each => hasTokens ? each.Length % width != 0 : each.Length != shape.TotalSize))
            throw new ArgumentException($"the arrays for '{name}' do not hold samples of the shape [{string.Join(", ", sample)}]");
        T[] values = [.. sequences.SelectMany(each => each)];
        var data = new Packed(values, shape, Packed.StartsOf(sequences.Select(each => each.Length / width)));

        Check(cntk_session_unset_input(session, index));
        if (!inputs.TryGetValue(index, out Pins? pins)) inputs[index] = pins = new();
        pins.Dispose();
        Tensor tensor = data.ToTensor(port.Layout, pins);
        if (!hasTokens) tensor.SequenceStarts = null;
        Check(cntk_session_set_input(session, index, &tensor));
    }

    /// <summary>Goes on with each state's sequence. A failure changes none.</summary>
    public void Run(params State[] states)
    {
        using var pins = new Pins();
        Check(cntk_session_continue(session, [.. states.Select(state => pins.Of(state.Handle))], (nuint)states.Length));
        GC.KeepAlive(this);
    }

    /// <summary>A new array for each sequence of the last run, with a row for each new token if the output has those.</summary>
    public T[][] GetOutput<T>(string name) where T : unmanaged
    {
        int index = outputs.IndexOf(name);
        if (index < 0) throw new ArgumentException($"there is no output '{name}', only {string.Join(", ", outputs)}");
        var tensor = new Tensor { StructSize = (nuint)sizeof(Tensor) };
        Check(cntk_session_get_output(session, (nuint)index, &tensor));
        Packed data = Packed.From(tensor, cntk_model_output(model, (nuint)index)->Layout != Layout.Tensor);
        GC.KeepAlive(this);
        if (data.Values.GetType() != typeof(T[]))
            throw new ArgumentException($"the output '{name}' holds {data.Values.GetType().GetElementType()}, not {typeof(T)}");
        if (data.Count == 1) return [(T[])data.Values];
        T[][] sequences = [.. data.Lengths.Select(length => new T[length * data.Sample.TotalSize])];
        for (int i = 0; i < sequences.Length; ++i)
            Array.Copy(data.Values, data.Starts[i] * data.Sample.TotalSize, sequences[i], 0, sequences[i].Length);
        return sequences;
    }

    public void Dispose()
    {
        session.Dispose();
        model.Dispose();
        ReleaseInputs();
        GC.SuppressFinalize(this);
    }

    private void ReleaseInputs()
    {
        foreach (Pins pins in inputs.Values) pins.Dispose();
    }
}
