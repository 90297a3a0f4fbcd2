using CNTK.Interop;

namespace CNTK;

public sealed class DictionaryValue : IDisposable
{
    public DictionaryValue(bool value) => Held = value;
    public DictionaryValue(int value) => Held = value;
    public DictionaryValue(uint value) => Held = (long)value;
    public DictionaryValue(float value) => Held = value;
    public DictionaryValue(double value) => Held = value;
    public DictionaryValue(string value) => Held = value;
    public DictionaryValue(NDShape value) => Held = value;
    public DictionaryValue(CNTKDictionary value) => Held = value;

    internal object Held { get; }

    public void Dispose() { }
}

/// <summary>An initialiser, a deserialiser, a transform, or some state.</summary>
public sealed class CNTKDictionary : IDisposable, IPacked
{
    public CNTKDictionary() { }

    public CNTKDictionary(CNTKDictionary other) => Add(other);

    internal Dictionary<string, object?> Entries { get; } = [];

    public static CNTKDictionary Load(string filename) => Native.Call<CNTKDictionary>("Dictionary.Load", ("path", filename));

    public void Save(string filename) => Native.Do("Dictionary.Save", ("self", this), ("path", filename));

    public void Add(string key, DictionaryValue value) => Entries[key] = value.Held;

    public void Add(CNTKDictionary other)
    {
        foreach (var entry in other.Entries) Entries[entry.Key] = entry.Value;
    }

    public bool Contains(string key) => Entries.ContainsKey(key);

    public uint Size() => (uint)Entries.Count;

    /// <summary>CNTK's package had no way to read an entry.</summary>
    public T Get<T>(string key) => Native.As<T>(Entries[key]);

    public void Dispose() { }

    // An array that the library has given is a value without dynamic axes.
    object IPacked.Pack() => Entries.Select(entry => (entry.Key, entry.Value is Value array ? array.AsArray() : entry.Value));
}
