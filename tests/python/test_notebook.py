"""The sample notebook's cells, run as a script."""

import json

from conftest import ROOT


def test_the_notebook_tags_a_sentence_and_exports_the_model(monkeypatch, capsys, tmp_path):
    notebook = ROOT / "samples/python/old_model.ipynb"
    monkeypatch.chdir(notebook.parent)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    cells = [
        "".join(cell["source"]) for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"
    ]
    exec("\n".join(cell for cell in cells if "IPython" not in cell), {})  # The drawing needs Graphviz and Jupyter.
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line[1] for line in lines[-8:-1]] == ["other", "other", "destination", "other", "origin", "other", "day"]
    assert float(lines[-1][-1]) < 1e-5
