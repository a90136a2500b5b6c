import base64
import io
import re
from html.parser import HTMLParser

import pytest
from matplotlib.figure import Figure
from PIL import Image

from facedet_fast.reports.page import Heading, Picture, Plot, Table, render_page, write_page
from facedet_fast.reports.terminal import print_blocks

NAME = '"><script>alert(1)</script> & [bold]顔'


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.filterwarnings("error")
def test_every_string_stays_text():
    figure = Figure()
    figure.suptitle(NAME)
    picture = Picture(Image.new("L", (4, 4)), NAME)
    blocks = [NAME, Heading(NAME), Table([NAME], [[NAME]]), Plot(figure, NAME), picture]
    parsed = Parsed(render_page(NAME, blocks))
    assert {"svg", "img", "table"} <= set(parsed.tags)
    assert "script" not in parsed.tags
    assert parsed.texts.count(NAME) == 9


@pytest.mark.parametrize("lossless", [False, True])
def test_pictures_are_embedded_without_metadata(lossless):
    image = Image.new("RGB", (5, 3))
    image.info.update(comment=b"secret", icc_profile=b"secret", xmp=b"secret")
    page = render_page("", [Picture(image, lossless=lossless)])
    data = base64.b64decode(re.search('base64,(.*?)"', page)[1])
    assert Image.open(io.BytesIO(data)).size == (5, 3)
    assert b"secret" not in data
    assert "comment" in image.info


def test_a_page_never_replaces_a_file(tmp_path):
    write_page(tmp_path / "new/page.html", "first", [])
    with pytest.raises(FileExistsError):
        write_page(tmp_path / "new/page.html", "second", [])
    assert "first" in (tmp_path / "new/page.html").read_text()


def test_the_terminal_takes_no_markup_or_control_codes(capsys):
    print_blocks([Heading(NAME), NAME, Table([NAME], [[NAME + "\x1b[2J"]])])
    printed = capsys.readouterr().out
    assert printed.count(NAME) == 4
    assert "\x1b" not in printed
