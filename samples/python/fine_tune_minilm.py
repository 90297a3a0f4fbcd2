"""Fine-tunes the published MiniLM sentence encoder to tell questions from commands, and saves it as ONNX.

pip install huggingface_hub tokenizers
"""

import cntk as C
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTIONS = ["where is the station", "who wrote this book", "is it going to rain", "how long does it take"]
COMMANDS = ["turn off the lights", "send me the report", "wake me at seven", "play some music"]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()


def encoded(sentences: list[str]) -> dict[object, list[list[int]]]:
    rows = tokenizer.encode_batch(sentences)
    return {
        "input_ids": [row.ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
        "token_type_ids": [row.type_ids for row in rows],
    }


encoder = C.load_model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
model = C.layers.Dense(2, name="scores")(encoder[0])  # on the first token's state
label = C.input_variable(2)
learner = C.adam(model.parameters, lr=5e-5, momentum=0.9, minibatch_size=C.learners.IGNORE)
trainer = C.Trainer(model, C.cross_entropy_with_softmax(model, label), learner)
for _ in range(15):
    trainer.train_minibatch({**encoded(QUESTIONS + COMMANDS), label: np.repeat(np.eye(2), 4, axis=0)})

model.save("intents.onnx", C.ModelFormat.ONNX)
unseen = ["what time is it", "open the window"]
for sentence, chances in zip(unseen, C.softmax(model).eval(encoded(unseen)), strict=True):
    print(f"{sentence}: a question with probability {chances[0]:.2f}")
