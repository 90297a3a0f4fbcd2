using System.Collections;
using static CNTK.Interop.NativeTrain;

namespace CNTK.Interop;

/// <summary>An argument that goes to the library as something else.</summary>
internal interface IPacked
{
    object? Pack();
}

/// <summary>cntk_call(), for plain values, sequences of them, and the classes of CNTK.</summary>
internal static unsafe class Native
{
    public static void Do(string name, params (string, object?)[] arguments) => Call<object?>(name, arguments);

    public static T Call<T>(string name, params (string, object?)[] arguments)
    {
        using var pins = new Pins();
        Datum given = Pack(arguments, pins);
        Check(cntk_call(Utf8(name), &given, out ObjectHandle result));
        using (result) return As<T>(Unpack(cntk_object_datum(result)));
    }

    /// <summary>CNTK's sentinel for "choose one" has 32 bits here.</summary>
    public static long Seed(uint seed) => seed == CNTKLib.SentinelValueForAutoSelectRandomSeed ? -1 : seed;

    /// <summary>A result, or a part of one, as the type that is wanted.</summary>
    public static T As<T>(object? result) => (T)As(typeof(T), result)!;

    private static object? As(Type type, object? result)
    {
        if (result == null || type.IsInstanceOfType(result)) return result;
        if (type.IsEnum) return Enum.ToObject(type, result);
        if (type.IsPrimitive) return Convert.ChangeType(result, type);
        if (type == typeof(Variable)) return new Variable((ObjectHandle)result);
        if (type == typeof(Parameter)) return new Parameter((ObjectHandle)result);
        if (type == typeof(Constant)) return new Constant((ObjectHandle)result);
        if (type == typeof(Function)) return new Function((ObjectHandle)result);
        if (type == typeof(Learner)) return new Learner((ObjectHandle)result);
        if (type == typeof(MinibatchSource)) return new MinibatchSource((ObjectHandle)result);
        if (type == typeof(NDArrayView)) return ((Value)result).AsArray();
        if (type == typeof(TrainingParameterScheduleDouble)) return new TrainingParameterScheduleDouble((CNTKDictionary)result);
        var list = (IList)Activator.CreateInstance(type)!;
        Type element = (type.IsGenericType ? type : type.BaseType!).GetGenericArguments()[0];
        foreach (object? item in (IList)result) list.Add(As(element, item));
        return list;
    }

    private static Datum Pack(object? value, Pins pins) => value switch
    {
        null => default,
        IPacked packed => Pack(packed.Pack(), pins),
        bool flag => new() { Kind = DatumKind.Bool, Integer = flag ? 1 : 0 },
        int or Enum => new() { Kind = DatumKind.Int, Integer = Convert.ToInt32(value) },
        uint or long => new() { Kind = DatumKind.Size, Integer = Convert.ToInt64(value) },
        ulong size => new() { Kind = DatumKind.Size, Integer = unchecked((long)size) },
        float real => new() { Kind = DatumKind.Float, Real = real },
        double real => new() { Kind = DatumKind.Double, Real = real },
        string text => new() { Kind = DatumKind.Text, Pointer = pins.Of(text) },
        ObjectHandle handle => new() { Kind = DatumKind.Object, Pointer = pins.Of(handle) },
        NDShape shape => Pack(shape.Dimensions, pins) with { Kind = DatumKind.Shape },
        Axis axis => new() { Kind = DatumKind.Axis, Integer = axis.StaticAxisIndex(false), Pointer = pins.Of(axis.Name) },
        Packed data => Pack(data, Layout.Sequence, pins),
        NDArrayView array => Pack(array.AsSequence(array.Shape.Rank), Layout.Tensor, pins),
        Tuple<int, int> pair => Pack(new[] { pair.Item1, pair.Item2 }, pins),
        Tuple<float, float> pair => Pack(new[] { pair.Item1, pair.Item2 }, pins),
        IEnumerable<(string Key, object? Value)> entries =>
            Of(DatumKind.Dictionary, entries.Select(entry => Pack(entry.Value, pins) with { Key = pins.Of(entry.Key) }), pins),
        IEnumerable items => Of(DatumKind.Vector, items.Cast<object?>().Select(item => Pack(item, pins)), pins),
        _ => throw new ArgumentException($"the library can't take a {value.GetType()}"),
    };

    private static Datum Pack(Packed data, Layout layout, Pins pins) => Pack(data.Continues ?? [], pins) with
    {
        Kind = DatumKind.Tensor,
        Pointer = (nint)pins.Of(new[] { data.ToTensor(layout, pins) }),
    };

    private static Datum Of(DatumKind kind, IEnumerable<Datum> items, Pins pins)
    {
        Datum[] all = [.. items];
        return new() { Kind = kind, Items = (Datum*)pins.Of(all), Count = (nuint)all.Length };
    }

    private static object? Unpack(Datum* datum)
    {
        var items = new List<object?>();
        for (nuint i = 0; i < datum->Count; ++i) items.Add(Unpack(datum->Items + i));
        switch (datum->Kind)
        {
            case DatumKind.Bool: return datum->Integer != 0;
            case DatumKind.Int: return (int)datum->Integer;
            case DatumKind.Size: return datum->Integer;
            case DatumKind.Float: return (float)datum->Real;
            case DatumKind.Double: return datum->Real;
            case DatumKind.Text: return Text(datum->Pointer);
            case DatumKind.Shape: return NDShape.CreateNDShape(As<List<int>>(items));
            case DatumKind.Axis: return new Axis((int)datum->Integer, Text(datum->Pointer));
            case DatumKind.Vector: return items;
            case DatumKind.Dictionary:
                var dictionary = new CNTKDictionary();
                for (int i = 0; i < items.Count; ++i) dictionary.Entries[Text(datum->Items[i].Key)] = items[i];
                return dictionary;
            case DatumKind.Tensor:
                var layout = (Layout)datum->Integer;
                Packed data = Packed.From(*(Tensor*)datum->Pointer, layout != Layout.Tensor);
                return new Value(data with { Continues = items.Count == 0 ? null : [.. As<List<long>>(items)] }, layout, DeviceDescriptor.CPUDevice, false);
            case DatumKind.Object:
                Check(cntk_object_create(datum, out ObjectHandle handle));
                handle.Identity = datum->Integer;
                return handle;
            default: return null;
        }
    }
}
