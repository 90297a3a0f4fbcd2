// The SDK has no test framework of its own. This runs each public static method of the classes whose names end in Tests.
using System.Reflection;

static class Checks
{
    public static string Fixtures, Scratch;

    static int Main(string[] args)
    {
        (Fixtures, Scratch) = (args[0], args[1]);
        int status = 0;
        foreach (MethodInfo test in typeof(Checks).Assembly.GetTypes().Where(type => type.Name.EndsWith("Tests"))
                     .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Static)))
        {
            try
            {
                test.Invoke(null, null);
                Console.WriteLine($"passed {test.Name}");
            }
            catch (TargetInvocationException failure)
            {
                Console.WriteLine($"FAILED {test.Name}: {failure.InnerException}");
                status = 1;
            }
        }
        return status;
    }

    public static void Equal<T>(T found, T expected)
    {
        if (!Equals(found, expected)) throw new Exception($"expected {expected}, found {found}");
    }

    public static void Close(IEnumerable<float> found, IEnumerable<float> expected, double tolerance = 1e-5)
    {
        double bound = tolerance * expected.Max(Math.Abs);
        if (found.Count() != expected.Count() || !found.Zip(expected).All(pair => Math.Abs(pair.First - pair.Second) <= bound))
            throw new Exception($"expected {string.Join(' ', expected)}, found {string.Join(' ', found)}");
    }

    public static void Throws<T>(string message, Action action) where T : Exception
    {
        try
        {
            action();
        }
        catch (T error) when (error.Message.Contains(message))
        {
            return;
        }
        throw new Exception($"expected a {typeof(T).Name} with '{message}'");
    }
}
