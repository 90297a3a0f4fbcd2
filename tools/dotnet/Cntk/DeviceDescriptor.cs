using CNTK.Interop;

namespace CNTK;

public sealed record DeviceDescriptor
{
    private DeviceDescriptor(DeviceKind type, int id) => (Type, Id) = (type, id);

    public DeviceKind Type { get; }
    public int Id { get; }

    /// <summary>As the C interface spells it.</summary>
    internal string Name => Type == DeviceKind.CPU ? "cpu" : $"gpu:{Id}";

    public static DeviceDescriptor CPUDevice { get; } = new(DeviceKind.CPU, 0);

    /// <exception cref="ArgumentOutOfRangeException">There is no such GPU.</exception>
    public static DeviceDescriptor GPUDevice(int deviceId)
    {
        int count = NativeEval.cntk_gpu_count();
        return deviceId >= 0 && deviceId < count
            ? new(DeviceKind.GPU, deviceId)
            : throw new ArgumentOutOfRangeException(nameof(deviceId), $"there is no GPU {deviceId}; {count} can be used");
    }

    /// <summary>The GPUs, and then the CPU.</summary>
    public static IList<DeviceDescriptor> AllDevices() =>
        [.. Enumerable.Range(0, NativeEval.cntk_gpu_count()).Select(id => new DeviceDescriptor(DeviceKind.GPU, id)), CPUDevice];

    /// <summary>The first GPU if there is one, and otherwise the CPU.</summary>
    public static DeviceDescriptor UseDefaultDevice() => AllDevices()[0];

    public string AsString() => Type == DeviceKind.CPU ? "CPU" : $"GPU[{Id}]";

    public override string ToString() => AsString();
}
