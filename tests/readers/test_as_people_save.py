"""Every kind of text file, saved in other ways, gives what the clean file does, or a message that names the cause."""

import re
import struct
from dataclasses import dataclass, field

import numpy as np
import onnx_models
import pytest
from conftest import run
from PIL import Image

FILES = {
    "data.ctf": "7 |x 1.5 2\n8 |x 3 -4\n9 |x 5 6\n",
    "data.csv": "a,b,y\n1.5,2,cat\n3,-4,sea lion\n",
    "names": "cat\nsea lion\n",
    "data.uci": "1.5 2 1\n3 -4 0\n",
    "european.uci": "1,5;2;1\n3;-4;0\n",
    "map": "a.png\t1\nb c.png\t0\n",
    "mean.xml": "<opencv_storage>\n<MeanImg><data>\n1.5 2\n3 4</data></MeanImg>\n</opencv_storage>\n",
    "all.scp": "one=all.htk[0,1]\ntwo=all.htk[2,2]\n",
    "all.mlf": '#!MLF!#\n"one.lab"\n0 1 s1\n1 2 s0\n.\n"two.lab"\n0 1 s1\n.\n',
    "more.mlf": "#!MLF!#\n",
    "mlf.list": "more.mlf\nall.mlf\n",
    "states": "s0\ns1\n",
    "text": "a b a\nb b a a\n",
    "classes": "0 4 a 0\n1 3 b 1\n",
    "tokens": "a b\nb a\n\nb b\n",
    "words": "a\nb\n",
    "word.map": "a b\nb a\n",
    "weights": "1.5 2\n3 -4\n",
    "run.cntk": 'command = c\n# Note\nc = [\n action = edit\n outputModelPath = "out"\n include = "more.cntk"\n]\n',
    "more.cntk": "size = 2\nBrainScriptNetworkBuilder = {\n x = Input {2} // in\n z = LinearLayer {$size$} (x)\n}\n",
    "net.bs": "x = Input {2} # the input\nW = Parameter {2, 2, initFromFilePath = 'weights'}\nz = W * x\n",
    "net.ndl": "Twice(a)\n{\n Twice = Plus(a, a)\n}\nx = Input(2) # the input\nz = Twice(x)\nOutputNodes = (z)\n",
    "edit.mel": 'm = [\nx = Input(2)\nz = Tanh(x)\n]\nSetDefaultModel(m)\nRename(z, y) # why\nSaveModel(m, "out")\n',
    "svd": "W 0.5\n",
}


def train(*commands):
    names = [f"c{i}" for i in range(len(commands))]
    sections = [f"{name}=[{keys}]" for name, keys in zip(names, commands, strict=True)]
    return "cntk-train", "command=" + ":".join(names), "deviceId=cpu", "makeMode=false", *sections


def show(reader, x=2, y=2):
    network = f"x = Input {{{x}}}; " + (f"y = Input {{{y}}}; outputNodes = (x:y)" if y else "outputNodes = (x)")
    return train(f"action=write; outputPath=-; BrainScriptNetworkBuilder={{{network}}}; reader={{{reader}}}")


def score(model, *flags):
    return "cntk-eval", model, "--input", *flags


CSV = score("pair.onnx", "data.csv", "--labels", "y", "--class-names", "names", "--top", 1)
UCI = "readerType=UCIFastReader; x={start=0; dim=2}; y={start=2; dim=1; labelDim=2}; file="
IMAGES = show(
    "readerType=ImageReader; file=map; x={width=2; height=2; channels=1; meanFile=mean.xml}; y={labelDim=2}", 4
)
SPEECH = show(
    "readerType=HTKMLFReader; x={dim=2; scpFile=all.scp}; y={mlfFileList=mlf.list; labelMappingFile=states; labelDim=2}"
)
LM = show(
    "readerType=LMSequenceReader; file=text; wordclass=classes; x={dim=0; mode=class}; "
    "in={labelType=Category; labelDim=2}; y={labelType=NextWord; labelDim=2}",
    y=4,
)
LU = show(
    "readerType=LUSequenceReader; file=tokens; wordmap=word.map; x={dim=0}; "
    "in={labelType=Category; token=words; useWordMap=true}; y={labelType=Category; token=words}"
)
SCRIPT = 'action=edit; outputModelPath=out; BrainScriptNetworkBuilder={include "net.bs"}'


def rows(change):
    """Applies `change` to the fields of each line, whatever separates them."""
    return lambda text: "".join(
        change(re.split("[,\t]" if re.search("[,\t]", text) else " ", line)) + "\n" for line in text.splitlines()
    )


SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "notepad": lambda text: "\ufeff" + text.rstrip().replace("\n", "\r\n"),
    "blank end": lambda text: text + " \r\n\r\n",
    "blank start": lambda text: "\n" + text,
    "double spacing": lambda text: text.replace("\n", "\n\n"),
    "margins": lambda text: "".join(f"  {line} \t\n" for line in text.splitlines()),
    "tabs": lambda text: text.replace(" ", "\t"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "cr": lambda text: text.replace("\n", "\r"),
}
TABLE_SAVINGS = {
    "quotes": rows(lambda fields: "\t".join(f'"{text}"' for text in fields)),
    "commas": rows(",".join),
    "semicolons": rows(lambda fields: ";".join(re.sub(r"(\d)\.", r"\1,", text) for text in fields)),
    "decimal commas": rows(lambda fields: "\t".join(re.sub(r"(\d)\.", r"\1,", text) for text in fields)),
    "empty columns": rows(lambda fields: "\t".join([*fields, "", ""])),
}
# Data is read a line at a time, from any offset, so it must be UTF-8. Scripts are decoded whole.
ONLY_UTF8 = {"utf-16": "not UTF-8 text", "utf-16 be": "not UTF-8 text"}


@dataclass
class Kind:
    file: str
    command: tuple
    # For each way of saving that is refused, a pattern of the message. None, for one that changes the meaning.
    refusals: dict = field(default_factory=dict)
    is_table: bool = False


MAP_TABLE = {"tabs": None, "commas": "with tabs between", "semicolons": "with tabs between"}
KINDS = {
    "CTF to score": Kind("data.ctf", score("pair.onnx", "data.ctf"), ONLY_UTF8),
    "CTF": Kind(
        "data.ctf",
        show("readerType=CNTKTextFormatReader; file=data.ctf; input={x={dim=2; format=dense}}", y=0),
        ONLY_UTF8,
    ),
    "CSV to score": Kind("data.csv", CSV, {**ONLY_UTF8, "tabs": None}, is_table=True),
    "CSV": Kind(
        "data.csv",
        show("readerType=CSVReader; file=data.csv; input={y={labelDim=2; labelMappingFile=names}}"),
        {**ONLY_UTF8, "tabs": None},
        is_table=True,
    ),
    "class names": Kind(
        "names",
        CSV,
        {**ONLY_UTF8, "tabs": None, "blank start": ":1: a blank line", "double spacing": ":2: a blank line"},
    ),
    "UCI": Kind(
        "data.uci",
        show(UCI + "data.uci"),
        {**ONLY_UTF8, **dict.fromkeys(("semicolons", "decimal commas"), 'customDecimalPoint = ","')},
        is_table=True,
    ),
    "European UCI": Kind(
        "european.uci", show(UCI + 'european.uci; customDelimiter=";"; customDecimalPoint=","'), ONLY_UTF8
    ),
    "map to score": Kind("map", score("image.onnx", "map", "--labels", "y"), {**ONLY_UTF8, **MAP_TABLE}, is_table=True),
    "map": Kind("map", IMAGES, {**ONLY_UTF8, **MAP_TABLE}, is_table=True),
    "mean to score": Kind("mean.xml", score("image.onnx", "map", "--mean", "mean.xml"), ONLY_UTF8),
    "mean": Kind("mean.xml", IMAGES, ONLY_UTF8),
    **{name: Kind(name, SPEECH, ONLY_UTF8) for name in ("all.scp", "all.mlf", "mlf.list", "states")},
    **{name: Kind(name, LM, ONLY_UTF8) for name in ("text", "classes")},
    **{name: Kind(name, LU, ONLY_UTF8) for name in ("words", "word.map")},
    "tokens": Kind("tokens", LU, {**ONLY_UTF8, "double spacing": None}),
    "text to count": Kind(
        "text",
        train(
            "action=writeWordAndClass; inputFile=text; beginSequence=s; endSequence=s; vocabSize=3; outputVocabFile=out"
        ),
        ONLY_UTF8,
    ),
    **{name: Kind(name, ("cntk-train", "configFile=run.cntk", "makeMode=false")) for name in ("run.cntk", "more.cntk")},
    "BrainScript": Kind("net.bs", train(SCRIPT)),
    "weights": Kind(
        "weights",
        train(SCRIPT),
        {
            "quotes": "found '\"1.5\"'",
            **dict.fromkeys(("commas", "semicolons", "decimal commas"), "decimals use a point"),
        },
        is_table=True,
    ),
    "NDL": Kind("net.ndl", train("action=edit; outputModelPath=out; NDLNetworkBuilder=[networkDescription=net.ndl]")),
    "MEL": Kind("edit.mel", train("action=edit; editPath=edit.mel")),
    "SVD": Kind(
        "svd",
        train(
            SCRIPT + "; outputModelPath=whole",
            "action=SVD; modelPath=whole; outputModelPath=out; SVDConfig=svd; alignedSize=1",
        ),
    ),
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    onnx_models.identity(tmp_path / "pair.onnx", 2)
    onnx_models.identity(tmp_path / "image.onnx", 1, 2, 2)
    for i, name in enumerate(("a.png", "b c.png")):
        Image.fromarray(np.uint8([[10, 20], [30, 40]]) + i).save(tmp_path / name)
    (tmp_path / "all.htk").write_bytes(struct.pack(">iihh6f", 3, 100000, 8, 9, *range(6)))
    return tmp_path


def outcome(folder, command):
    """What was printed or written, or else the message."""
    (folder / "out").unlink(missing_ok=True)
    finished = run(*command, cwd=folder)
    if finished.returncode != 0:
        assert finished.returncode == 1, finished.stderr
        return None, finished.stderr.split(command[0] + ": ")[1]
    assert "WARNING" not in finished.stderr
    return finished.stdout or (folder / "out").read_bytes(), ""


@pytest.mark.parametrize("name", KINDS)
def test_each_way_of_saving(name, folder):
    kind, wrong = KINDS[name], {}
    expected, message = outcome(folder, kind.command)
    assert expected, message
    for way, save in {**SAVINGS, **(TABLE_SAVINGS if kind.is_table else {})}.items():
        if (cause := kind.refusals.get(way, "")) is None:
            continue
        saved = save(FILES[kind.file])
        (folder / kind.file).write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        found, message = outcome(folder, kind.command)
        if not (kind.file in message and re.search(cause, message) if cause else found == expected):
            wrong[way] = message or found
    assert not wrong, "\n".join(f"{way}: {found}" for way, found in wrong.items())


@pytest.mark.parametrize("name", KINDS)
def test_an_empty_file_is_refused(name, folder):
    (folder / KINDS[name].file).write_text("")
    found, message = outcome(folder, KINDS[name].command)
    assert found is None and message


@pytest.mark.parametrize("name", ["run.cntk", "BrainScript", "NDL", "MEL"])
def test_a_script_that_was_copied_from_a_web_page(name, folder):
    kind = KINDS[name]
    expected = outcome(folder, kind.command)
    (folder / kind.file).write_text(FILES[kind.file].replace(" ", "\N{NO-BREAK SPACE}"), encoding="utf-8")
    assert expected[0] and outcome(folder, kind.command) == expected
