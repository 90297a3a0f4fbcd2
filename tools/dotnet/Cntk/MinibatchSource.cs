using CNTK.Interop;

namespace CNTK;

/// <summary>Those with one name and number are equal.</summary>
public sealed class StreamInformation : IDisposable
{
    public string m_name { get; set; } = "";
    public uint m_id { get; set; }
    public StorageFormat m_storageFormat { get; set; }
    public DataType m_elementType { get; set; }
    public NDShape m_sampleLayout { get; set; } = NDShape.Unknown();
    public bool m_definesMbSize { get; set; }

    public string AsString() => $"{m_name}({m_sampleLayout})";

    public override bool Equals(object? obj) => obj is StreamInformation other && (m_name, m_id) == (other.m_name, other.m_id);

    public override int GetHashCode() => m_name.GetHashCode();

    public void Dispose() { }

    internal static StreamInformation Of(CNTKDictionary given) => new()
    {
        m_name = given.Get<string>("name"),
        m_id = given.Get<uint>("id"),
        m_storageFormat = given.Get<bool>("isSparse") ? StorageFormat.SparseCSC : StorageFormat.Dense,
        m_elementType = given.Get<DataType>("dataType"),
        m_sampleLayout = given.Get<NDShape>("shape"),
    };
}

public sealed class MinibatchData(Value value, uint numSequences, uint numSamples, bool sweepEnd) : IDisposable
{
    public MinibatchData() : this(null!) { }

    public MinibatchData(Value value, uint numSamples = 0, bool sweepEnd = false) : this(value, numSamples, numSamples, sweepEnd) { }

    public Value data { get; set; } = value;
    public uint numberOfSequences { get; set; } = numSequences;
    public uint numberOfSamples { get; set; } = numSamples;
    public bool sweepEnd { get; set; } = sweepEnd;

    public void Dispose() { }
}

public sealed class StreamConfiguration(string streamName, uint dim, bool isSparse = false, string streamAlias = "", bool definesMbSize = false) : IDisposable, IPacked
{
    public StreamConfiguration(string streamName, int dim, bool isSparse = false, string streamAlias = "", bool definesMbSize = false)
        : this(streamName, checked((uint)dim), isSparse, streamAlias, definesMbSize) { }

    public string m_streamName { get; set; } = streamName;
    public uint m_dim { get; set; } = dim;
    public bool m_isSparse { get; set; } = isSparse;
    public string m_streamAlias { get; set; } = streamAlias;
    public bool m_definesMbSize { get; set; } = definesMbSize;

    public void Dispose() { }

    object IPacked.Pack() => new (string, object?)[]
    {
        ("name", m_streamName), ("dim", m_dim), ("isSparse", m_isSparse), ("alias", m_streamAlias), ("definesMbSize", m_definesMbSize),
    };
}

public sealed class HTKFeatureConfiguration(string streamName, string scp, uint dim, uint left, uint right, bool broadcast, bool definesMbSize = false) : IPacked
{
    object IPacked.Pack() => new (string, object?)[]
    {
        ("name", streamName), ("scp", scp), ("dim", dim), ("left", left), ("right", right), ("broadcast", broadcast), ("definesMbSize", definesMbSize),
    };
}

public sealed class MinibatchSourceConfig(IEnumerable<CNTKDictionary> deserializers, bool randomize = true) : IDisposable, IPacked
{
    public DictionaryVector deserializers { get; set; } = new(deserializers);
    public ulong MaxSamples { get; set; } = MinibatchSource.InfinitelyRepeat;
    public ulong MaxSweeps { get; set; } = MinibatchSource.InfinitelyRepeat;
    public uint maxSamples { get => (uint)MaxSamples; set => MaxSamples = value; }
    public uint maxSweeps { get => (uint)MaxSweeps; set => MaxSweeps = value; }
    public uint randomizationWindowInChunks { get; set; } = randomize ? (uint)MinibatchSource.DefaultRandomizationWindowInChunks : 0;
    public uint randomizationWindowInSamples { get; set; }
    public uint randomizationSeed { get; set; }
    public uint truncationLength { get; set; }
    public bool isFrameModeEnabled { get; set; }
    public uint maxErrors { get; set; }

    public void Dispose() { }

    object IPacked.Pack() => new (string, object?)[]
    {
        ("deserializers", deserializers), ("maxSamples", MaxSamples), ("maxSweeps", MaxSweeps), ("windowInChunks", randomizationWindowInChunks),
        ("windowInSamples", randomizationWindowInSamples), ("seed", randomizationSeed), ("truncationLength", truncationLength),
        ("frameMode", isFrameModeEnabled), ("maxErrors", maxErrors),
    };
}

/// <summary>Shuffles and reads ahead. Its minibatches are in host memory, and suit any device.</summary>
public sealed class MinibatchSource : IDisposable, IPacked
{
    public const ulong InfinitelyRepeat = ulong.MaxValue;
    public const ulong FullDataSweep = ulong.MaxValue - 1;
    public const ulong DefaultRandomizationWindowInChunks = 128;

    private readonly ObjectHandle handle;
    private readonly List<StreamInformation> streams;

    internal MinibatchSource(ObjectHandle handle)
    {
        this.handle = handle;
        streams = Get<List<CNTKDictionary>>("Streams").ConvertAll(StreamInformation.Of);
    }

    public static MinibatchSource TextFormatMinibatchSource(string dataFilePath, IList<StreamConfiguration> streamConfigs, ulong epochSize = InfinitelyRepeat, bool randomize = true,
                                                            ulong randomizationWindow = DefaultRandomizationWindowInChunks, bool sampleBasedRandomizationWindow = false) =>
        CNTKLib.TextFormatMinibatchSource(dataFilePath, streamConfigs, epochSize, randomize, randomizationWindow, sampleBasedRandomizationWindow);

    /// <summary>Reads to the end of the data, or of the sweep if there is no end.</summary>
    public static void ComputeInputPerDimMeansAndInvStdDevs(MinibatchSource minibatchSource, IDictionary<StreamInformation, Tuple<NDArrayView, NDArrayView>> computedMeanAndVariances, DeviceDescriptor device)
    {
        List<StreamInformation> keys = [.. computedMeanAndVariances.Keys];
        var found = minibatchSource.Get<List<List<NDArrayView>>>("MeansAndInvStdDevs", ("streams", keys.Select(stream => stream.m_name)));
        for (int i = 0; i < keys.Count; ++i) computedMeanAndVariances[keys[i]] = new(found[i][0], found[i][1]);
    }

    public StreamInformation StreamInfo(string streamName) => Only($"'{streamName}'", stream => stream.m_name == streamName);

    public StreamInformation StreamInfo(Variable variableToMatch) => Only(variableToMatch.AsString(), stream =>
        stream.m_sampleLayout.Equals(variableToMatch.Shape) && Utils.IsSparseStorageFormat(stream.m_storageFormat) == variableToMatch.IsSparse);

    /// <summary>Empty at the end.</summary>
    public UnorderedMapStreamInformationMinibatchData GetNextMinibatch(uint minibatchSizeInSamples, DeviceDescriptor? device = null) => GetNextMinibatch(0, minibatchSizeInSamples, device);

    /// <param name="minibatchSizeInSequences">It must be 0.</param>
    public UnorderedMapStreamInformationMinibatchData GetNextMinibatch(uint minibatchSizeInSequences, uint minibatchSizeInSamples, DeviceDescriptor? device = null) =>
        GetNextMinibatch(minibatchSizeInSequences, minibatchSizeInSamples, 1, 0, device);

    public UnorderedMapStreamInformationMinibatchData GetNextMinibatch(uint minibatchSizeInSequences, uint minibatchSizeInSamples, uint numberOfWorkers, uint workerRank, DeviceDescriptor? device = null)
    {
        var minibatch = new UnorderedMapStreamInformationMinibatchData();
        foreach (var part in Get<List<CNTKDictionary>>("Next", ("sequences", minibatchSizeInSequences), ("samples", minibatchSizeInSamples), ("workers", numberOfWorkers), ("worker", workerRank)))
            minibatch[streams[minibatch.Count]] = new(part.Get<Value>("data"), part.Get<uint>("sequences"), part.Get<uint>("samples"), part.Get<bool>("endsSweep"));
        return minibatch;
    }

    public bool IsInfinite() => Get<bool>("IsInfinite");

    public CNTKDictionary GetCheckpointState() => Get<CNTKDictionary>("State");

    public void RestoreFromCheckpoint(CNTKDictionary checkpoint) => Get<object?>("Restore", ("checkpoint", checkpoint));

    /// <summary>Closes its files, and ends its threads.</summary>
    public void Dispose() => handle.Dispose();

    object IPacked.Pack() => handle;

    private StreamInformation Only(string wanted, Predicate<StreamInformation> matches) => streams.FindAll(matches) is { Count: 1 } found
        ? found[0]
        : throw new ArgumentException($"not one of the streams {string.Join(", ", streams.Select(stream => stream.AsString()))} alone matches {wanted}");

    private T Get<T>(string name, params (string, object?)[] arguments) => Native.Call<T>("MinibatchSource." + name, [("self", handle), .. arguments]);
}
