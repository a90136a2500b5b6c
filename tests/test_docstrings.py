"""Every public name shows in `help`, and has an example that runs."""

import doctest
import inspect
import pydoc

import numpy as np
import pytest
import torch
from torch import nn

import facedet_fast
from facedet_fast import reference, windows

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (facedet_fast, reference, windows)
    for name in package.__all__
    if callable(getattr(package, name))
}


def test_help_shows_every_public_name():
    text = pydoc.render_doc(facedet_fast, renderer=pydoc.plaintext)
    assert [name for name in facedet_fast.__all__ if f" {name}(" not in text] == []
    assert facedet_fast.__version__ in text


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "torch": torch, "nn": nn} | vars(inspect.getmodule(PUBLIC[name]))
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    assert test.examples
    assert doctest.DocTestRunner().run(test).failed == 0
