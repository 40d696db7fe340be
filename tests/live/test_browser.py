import re
from pathlib import Path

import pytest

from tests.report.hostile import make_evidence

from .browser import chromium

pytestmark = pytest.mark.live

# At a phone's width, only a table's own frame may scroll sideways.
MEASURE = (
    "<script>body=document.body;body.style.width='360px';body.id='w'+body.scrollWidth</script>"
)


def test_script_tags_in_a_reply_stay_text_and_the_page_fits_a_phone(sim, cli, monkeypatch):
    make_evidence(sim, cli, monkeypatch)
    cli("report", "--html", page := Path("report.html"))
    # Without the page's own policy, so that escaping alone is what is tested.
    text, removed = re.subn(
        r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", page.read_text()
    )
    page.write_text(text + MEASURE)
    dom = chromium(page, "--dump-dom")
    assert (removed, re.search("<title>(.*?)</title>", dom)[1]) == (1, "preflight: fail")
    assert (dom.count("<script"), dom.count("<img")) == (1, 0)
    assert "&lt;script&gt;document.title" in dom
    assert 'id="w360"' in dom
