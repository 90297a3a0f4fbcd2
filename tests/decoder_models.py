"""One small Llama-like decoder, spelled in each way that exporters keep a KV cache."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WORDS, WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS, HEAD, ROOM = 50, 64, 96, 2, 4, 2, 16, 320
FORMS = ["Concat", "Attention", "TensorScatter", "GroupQueryAttention"]
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


class Builder:
    def __init__(self, form, bits):
        self.form, self.bits = form, bits
        self.random = np.random.default_rng(0)
        self.nodes, self.constants = [], []

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def node(*operands, outputs=None, **attributes):
            names = [each if isinstance(each, str) else self.constant(each) for each in operands]
            outputs = outputs or [f"{operator}{len(self.nodes)}"]
            self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
            return outputs[0]

        return node

    def dense(self, x, inputs, outputs):
        if not self.bits:
            return self.MatMul(x, self.random.normal(size=(inputs, outputs)) / np.sqrt(inputs))
        codes = self.random.integers(0, 256, (outputs, inputs // 32, 4 * self.bits), np.uint8)
        scales = self.random.uniform(-5, 5, outputs * inputs // 32) / 2**self.bits / np.sqrt(inputs)
        return self.MatMulNBits(
            x, codes, scales, K=inputs, N=outputs, bits=self.bits, block_size=32, domain="com.microsoft"
        )

    def normalized(self, x):
        root = self.Sqrt(self.Add(self.ReduceMean(self.Mul(x, x), [-1]), 1e-5))
        return self.Mul(self.Div(x, root), self.random.uniform(0.5, 1.5, WIDTH))

    def by_heads(self, x):
        return self.Transpose(self.Reshape(x, [0, 0, -1, HEAD]), perm=[0, 2, 1, 3])

    def by_tokens(self, x):
        return self.Reshape(self.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def attention(self):
        """A function of queries, keys and values, each [batch, tokens, ...], and the names of pasts and presents."""
        angles = np.outer(np.arange(ROOM), 1e3 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
        tables = [self.constant(np.cos(angles)), self.constant(np.sin(angles))]
        count = self.size("input_ids", 1)
        if self.form == "GroupQueryAttention":
            last = self.Sub(self.ReduceSum("attention_mask", [1], keepdims=0), 1)
            lengths = [self.Cast(each, to=TensorProto.INT32) for each in (last, self.size("attention_mask", 1))]
            settings = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1, "domain": "com.microsoft"}
            return lambda q, k, v, pasts, presents: self.GroupQueryAttention(
                q, k, v, *pasts, *lengths, *tables, outputs=[f"{q}/mixed", *presents], **settings
            )

        if self.form == "TensorScatter":
            positions = self.Add(self.Unsqueeze("write_indices", [1]), self.Range(0, count, 1))
            sees = self.LessOrEqual(np.arange(ROOM), self.Unsqueeze(positions, [1, 3]))
        else:
            positions, past = "position_ids", self.size(f"past.{CACHES[0]}", 2)
            total = self.Add(past, count)
            causal = self.LessOrEqual(self.Range(0, total, 1), self.Unsqueeze(self.Range(past, total, 1), [1]))
            sees = self.And(causal, self.Unsqueeze(self.Cast("attention_mask", to=TensorProto.BOOL), [1, 2]))

        def by_operators(q, k, v, pasts, presents):
            q, k = (self.RotaryEmbedding(self.by_heads(x), *tables, positions) for x in (q, k))
            v = self.by_heads(v)
            if self.form == "Attention":
                return self.by_tokens(self.Attention(q, k, v, sees, *pasts, outputs=[f"{q}/mixed", *presents]))
            for past, new, present in zip(pasts, (k, v), presents, strict=True):
                self.TensorScatter(past, new, "write_indices", outputs=[present])
            return self.by_tokens(self.Attention(q, *presents, sees))

        if self.form != "Concat":
            return by_operators
        cos, sin = (self.Unsqueeze(self.Concat(*[self.Gather(each, positions)] * 2, axis=-1), [1]) for each in tables)
        mask = self.Where(sees, 0.0, np.finfo(np.float32).min)

        def turned(x):
            first, second = self.Slice(x, [0], [HEAD // 2], [3]), self.Slice(x, [HEAD // 2], [HEAD], [3])
            return self.Add(self.Mul(x, cos), self.Mul(self.Concat(self.Neg(second), first, axis=3), sin))

        def remembered(past, new, present):
            self.Concat(past, new, axis=2, outputs=[present])
            copies = self.Expand(self.Unsqueeze(present, [2]), [1, 1, HEADS // KEY_HEADS, 1, 1])
            return self.Reshape(copies, [0, HEADS, -1, HEAD])

        def spelled_out(q, k, v, pasts, presents):
            k, v = map(remembered, pasts, (turned(self.by_heads(k)), self.by_heads(v)), presents)
            scores = self.Mul(self.MatMul(turned(self.by_heads(q)), self.Transpose(k, perm=[0, 1, 3, 2])), HEAD**-0.5)
            return self.by_tokens(self.MatMul(self.Softmax(self.Add(scores, mask)), v))

        return spelled_out


def decoder(form, bits=0):
    """The bytes of a model. All forms have the same weights."""
    b = Builder(form, bits)
    attend = b.attention()
    x = b.Gather(b.random.normal(size=(WORDS, WIDTH)), "input_ids")
    for layer in range(LAYERS):
        y = b.normalized(x)
        projections = [b.dense(y, WIDTH, heads * HEAD) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]
        names = [[f"{when}.{layer}.{kind}" for kind in ("key", "value")] for when in ("past", "present")]
        x = b.Add(x, b.dense(attend(*projections, *names), WIDTH, WIDTH))
        y = b.normalized(x)
        gate, up = b.dense(y, WIDTH, HIDDEN), b.dense(y, WIDTH, HIDDEN)
        x = b.Add(x, b.dense(b.Mul(b.Mul(gate, b.Sigmoid(gate)), up), HIDDEN, WIDTH))
    b.Identity(b.dense(b.normalized(x), WIDTH, WORDS), outputs=["logits"])

    port, real = helper.make_tensor_value_info, TensorProto.FLOAT
    past, total = (ROOM, ROOM) if form == "TensorScatter" else ("past", "total")
    integers = {"input_ids": ["new"], "attention_mask": ["total"], "position_ids": ["new"], "write_indices": []}
    read = {name for node in b.nodes for name in node.input}
    inputs = [port(name, TensorProto.INT64, ["batch", *rest]) for name, rest in integers.items() if name in read]
    inputs += [port(f"past.{name}", real, ["batch", KEY_HEADS, past, HEAD]) for name in CACHES]
    outputs = [port("logits", real, ["batch", "new", WORDS])]
    outputs += [port(f"present.{name}", real, ["batch", KEY_HEADS, total, HEAD]) for name in CACHES]
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(b.nodes, "decoder", inputs, outputs, b.constants)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def step(session, tokens, length=0, pasts=None):
    """Logits and presents, for sequences that each have `length` tokens so far."""
    tokens = np.asarray(tokens, np.int64)
    batch, count = tokens.shape
    names = {port.name for port in session.get_inputs()}
    pasts = pasts or [np.zeros((batch, KEY_HEADS, ROOM if "write_indices" in names else 0, HEAD), np.float32)] * len(
        CACHES
    )
    feed = {
        "input_ids": tokens,
        "attention_mask": np.ones((batch, length + count), np.int64),
        "position_ids": np.tile(np.arange(length, length + count), (batch, 1)),
        "write_indices": np.full(batch, length),
        **{f"past.{name}": past for name, past in zip(CACHES, pasts, strict=True)},
    }
    logits, *presents = session.run(None, {name: feed[name] for name in names})
    return logits, presents
